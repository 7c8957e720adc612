// Package netmap sends and receives through netmap(4), on FreeBSD.
//
// netmap cuts a port off from its host. This package carries the host's own frames
// across, so that ARP, bpf(4) and so the tracing of probes work as before.
package netmap
