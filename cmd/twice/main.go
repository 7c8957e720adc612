// Twice measures how fast a router, firewall or kernel forwards packets,
// whether a change made it faster, and why.
package main

import (
	"os"

	"twice/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
