//go:build !linux && !freebsd

package sched

import "errors"

func move([]int) (restore func() error, err error) { return nil, errors.ErrUnsupported }
