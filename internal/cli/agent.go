package cli

import (
	"runtime/debug"

	"github.com/spf13/cobra"

	"twice/internal/base/sched"
	"twice/internal/lab/guest"
	"twice/internal/lab/host/agent"
	"twice/internal/lab/local"
	"twice/internal/lab/netconf"
	"twice/internal/lab/probe"
	"twice/internal/lab/trace"
	"twice/internal/lab/traffic"
	"twice/internal/trial/measure"
)

func agentCommand() *cobra.Command {
	var options agent.Options
	var namespace, first, addRoutes, removeRoutes bool
	var relay int
	var place local.Place
	cmd := &cobra.Command{
		Use:    "agent",
		Short:  "Serve a controller on stdin and stdout (Twice starts this itself)",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			in, out := cmd.InOrStdin(), cmd.OutOrStdout()
			switch {
			case relay != 0:
				return guest.Relay(relay, in, out)
			case addRoutes, removeRoutes:
				return netconf.Routes(in, out, removeRoutes)
			case namespace:
				if err := local.Settle(place); err != nil {
					return err
				}
				defer local.Leave()
			case first:
				channel, err := guest.Init()
				if err != nil {
					return err
				}
				in, out = channel, channel
			}
			// Pinned to one CPU, Go would run one goroutine at a time, and a
			// generator's loop would keep out every call.
			sched.MakeRoom(1)
			// Most agents end before they need a collection, which would run on a measured core.
			debug.SetGCPercent(400)
			sched.CalmMonitor()
			network, inJail := netconf.Service()
			return agent.Serve(cmd.Context(), in, out, options,
				traffic.Service(), network, trace.Service(inJail), probe.Service(), measure.Service())
		},
	}
	cmd.Flags().BoolVar(&options.Disposable, "disposable", false, "the host is thrown away after its trial")
	cmd.Flags().BoolVar(&namespace, "namespace", false, "this is the first process of a local lab's namespaces")
	cmd.Flags().StringVar(&place.Jail, "jail", "", "on FreeBSD, the `name` of the jail to make for that")
	cmd.Flags().IntSliceVar(&place.CPUs, "cpus", nil, "and the CPUs of its processes")
	cmd.Flags().BoolVar(&first, "guest", false, "this is the first process of a guest")
	cmd.Flags().BoolVar(&addRoutes, "add-routes", false, "only add the routes on stdin")
	cmd.Flags().BoolVar(&removeRoutes, "remove-routes", false, "only remove them")
	cmd.Flags().IntVar(&relay, "relay", 0, "only carry ssh to the guest of this QEMU `process`")
	return cmd
}
