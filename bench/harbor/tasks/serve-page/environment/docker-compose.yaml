services:
  main:
    network_mode: none
    # Without it, Harbor's `sleep infinity` takes ten seconds to stop.
    init: true
