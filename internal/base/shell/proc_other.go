//go:build !linux

package shell

import (
	"context"
	"syscall"
)

// ReapOrphans does nothing here: only on Linux is Twice ever the first process.
func ReapOrphans(context.Context) {}

func liveGroups(leader int) []int {
	if syscall.Kill(-leader, 0) != nil {
		return nil
	}
	return []int{leader}
}
