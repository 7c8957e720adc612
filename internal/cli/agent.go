package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"twice/internal/agent"
	"twice/internal/lab/local"
	"twice/internal/measure"
	"twice/internal/netconf"
	"twice/internal/probe"
	"twice/internal/traffic"
)

func agentCommand() *cobra.Command {
	var options agent.Options
	var namespace bool
	cmd := &cobra.Command{
		Use:    "agent",
		Short:  "Serve a controller on stdin and stdout (Twice starts this itself)",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if namespace {
				if err := local.Settle(); err != nil {
					return err
				}
			}
			// Pinned to one CPU, Go would run one goroutine at a time, and a
			// generator's loop would keep out every call.
			runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0)+1, 4))
			return agent.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), options,
				traffic.Service(), netconf.Service(), probe.Service(), measure.Service())
		},
	}
	cmd.Flags().BoolVar(&options.Disposable, "disposable", false, "the host is thrown away after its trial")
	cmd.Flags().BoolVar(&namespace, "namespace", false, "this is the first process of a local lab's namespaces")
	return cmd
}
