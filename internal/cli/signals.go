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

// onSecondInterrupt calls insisted at a signal that follows the one which ended ctx.
// A wrapper such as sudo passes one Ctrl-C on twice, so it first lets a pause go by, and then calls listening.
func onSecondInterrupt(ctx context.Context, pause time.Duration, listening, insisted func()) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		time.Sleep(pause)
		again := make(chan os.Signal, 1)
		signal.Notify(again, os.Interrupt, syscall.SIGTERM)
		listening()
		<-again
		insisted()
	})
}
