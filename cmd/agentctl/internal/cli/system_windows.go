package cli

import "os"

// hasInput takes any pipe to have some, since Windows cannot poll one.
func hasInput(*os.File) bool { return true }
