//go:build !linux

package shell

import "context"

// ReapOrphans does nothing here: only on Linux is Twice ever the first process.
func ReapOrphans(context.Context) {}

func onlyZombies(int) bool { return false }
