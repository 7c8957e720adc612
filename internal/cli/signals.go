package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/interrupt"
)

var errInterrupted = errors.New("interrupted")

// watchSignals returns a context that ends at Ctrl-C or SIGTERM, and with
// hangUp also when the terminal goes away.
func watchSignals(hangUp bool) (ctx context.Context, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if hangUp && !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		select {
		case <-signals:
			// The signal may have ended the reader of a pipe too, and a message must not cut the clean-up short.
			signal.Notify(signals, syscall.SIGPIPE)
			cancel(errInterrupted)
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}

// makeAbandonable lets a signal end commands at any point. They must have nothing to clean up.
func makeAbandonable(commands ...*cobra.Command) {
	for _, cmd := range commands {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				return interrupt.Await(cmd.Context(), func() error { return run(cmd, args) })
			}
		}
		makeAbandonable(cmd.Commands()...)
	}
}

// onSecondInterrupt calls insisted when the user insists, until ctx ends. Two
// signals in quick succession are one, passed on by a wrapper such as sudo.
func onSecondInterrupt(ctx context.Context, insisted func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		var first time.Time
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
			}
			if first.IsZero() {
				first = time.Now()
			} else if time.Since(first) > 200*time.Millisecond {
				insisted()
				return
			}
		}
	}()
}
