// Package local is the lab on one Linux machine: source, device and sink in
// private namespaces, joined by veth pairs and built anew for every trial.
package local

import "io"

// Options shape a local lab.
type Options struct {
	Cores      int     // the most that any case forwards on
	Speed      float64 // a nominal link speed in bits a second, or 0
	SharedCore bool    // even where the device could have a core of its own
	HostWide   bool    // allow sysctls that reach beyond the lab
	Progress   io.Writer
}
