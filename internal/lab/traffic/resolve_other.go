//go:build !linux

package traffic

import (
	"context"

	"twice/internal/base/fault"
)

func resolveHere(context.Context, neighbour) (string, error) {
	return "", fault.Unsupportedf("only a Linux source can look up a gateway; give the device's mac in the lab file")
}
