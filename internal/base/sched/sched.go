// Package sched places threads on CPUs, and reads the scheduler's account of
// them. It serves Linux only.
package sched
