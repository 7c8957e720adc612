// Package fastpath is Linux's dut.mode = "fast": a BPF program that forwards by
// the kernel's own routes and neighbours, ahead of the IP stack. Whatever it
// can't forward, such as a packet with options or for the host, takes the usual way.
package fastpath

// Hook is where the program runs.
type Hook string

// XDP runs in the driver, before the kernel has built a packet. TC runs after
// that, and works on every kind of interface.
const (
	XDP Hook = "XDP"
	TC  Hook = "tc"
)
