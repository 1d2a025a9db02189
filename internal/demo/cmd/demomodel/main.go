// Command demomodel serves the demo's scripted model by itself, for trying a deployment without a key.
package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/longhaul/longhaul/internal/demo"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "where to listen, as HOST:PORT")
	pause := flag.Duration("word-pause", demo.WordPause, "how long each word of a reply takes")
	flag.Parse()
	handler, err := demo.Handler(*pause)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: *address, Handler: handler, ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
