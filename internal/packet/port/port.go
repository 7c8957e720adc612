// Package port holds what the generator and the sink both need from Linux: facts
// about an Ethernet port, packet sockets on it, and threads pinned to CPUs.
package port
