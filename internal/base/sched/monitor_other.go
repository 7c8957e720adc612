//go:build !linux

package sched

// CalmMonitor does nothing but on Linux.
func CalmMonitor() {}
