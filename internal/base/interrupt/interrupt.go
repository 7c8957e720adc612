// Package interrupt lets a signal end a wait for work that can't hear of it,
// such as reading a FIFO or a huge file.
package interrupt

import (
	"context"
	"time"
)

// grace lets work that is nearly done, or that does watch the context, end by itself.
const grace = 300 * time.Millisecond

// Await returns work's error, or the cause of ctx soon after that ends. The
// work then goes on until the program exits, so it must need no clean-up, and
// after an error the caller must not read what it writes.
func Await(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace):
		return context.Cause(ctx)
	}
}

// Value is Await for work with a result.
func Value[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result T
	err := Await(ctx, func() (err error) {
		result, err = work()
		return err
	})
	if err != nil {
		return *new(T), err
	}
	return result, nil
}
