// Package sched places threads on CPUs, and reads the scheduler's account of them.
package sched
