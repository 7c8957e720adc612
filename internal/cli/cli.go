// Package cli is the command line: flags in, results to stdout, progress to
// stderr, and an exit status.
package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/version"
)

// Exit statuses.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitGate        = 3
	exitInterrupted = 130
)

// exitStatus ends the program with a status and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Main runs one command and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	// An agent learns of a hang-up from its input, and must outlive it to reset its host.
	ctx, stop := watchSignals(len(args) == 0 || args[0] != "agent")
	defer stop()

	root := Root()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Whatever fails before a command's own code starts is bad usage.
	started := false
	markStart(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if ctx.Err() != nil {
		fmt.Fprintln(stderr, "twice: interrupted")
		return exitInterrupted
	}
	fmt.Fprintln(stderr, "twice:", err)
	switch {
	case !started:
		fmt.Fprintf(stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	case fault.Of(err) == fault.Input:
		return exitUsage
	case fault.Of(err) == fault.Gate:
		return exitGate
	}
	return exitFailed
}

func markStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := checkDurations(cmd); err != nil {
				return err
			}
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markStart(sub, started)
	}
}

// Root returns the whole command tree.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "twice",
		Short: "Measure how fast a router, firewall or kernel forwards packets",
		Long: `Twice tells you how fast a router, firewall or kernel forwards packets, whether
a change made it faster, and why. Start with 'twice demo'.`,
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	readers := []*cobra.Command{reportCommand(), compareCommand(), trendCommand(), importCommand(), statsCommand(), flameCommand()}
	calc := calcCommand()
	makeAbandonable(append(readers, calc)...)
	group("Measure:", demoCommand(), firewallCommand(), newCommand(), runCommand(), explainCommand(), tuneCommand(), bisectCommand())
	group("Read results:", readers...)
	group("Check hosts and ports:", doctorCommand(), queuesCommand(), genCommand(), sinkCommand(), calc)
	group("Run Conductor's files:", conductCommand(), playerCommand())
	root.AddCommand(agentCommand())
	return root
}
