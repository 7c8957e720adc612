// Package local is the lab on one machine, built anew for every trial. Source, device and sink
// are network namespaces joined by veth pairs on Linux, and vnet jails joined by epairs on FreeBSD.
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

// Place is what an agent on FreeBSD must make for itself. On Linux it is started there.
type Place struct {
	Jail string // with a dot, inside another
	CPUs []int
}
