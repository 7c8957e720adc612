package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/interrupt"
	"twice/internal/command/conductor"
	"twice/internal/command/conductor/cfg"
	"twice/internal/command/conductor/player"
	"twice/internal/command/conductor/wire"
)

type playerFlags struct {
	conductorFlags
	noAuth        bool
	bind, logFile string
	port          int
}

func playerCommand() *cobra.Command {
	var f playerFlags
	cmd := &cobra.Command{
		Use:   "player FILE",
		Short: "Run the steps that a conductor sends, as Conductor's player does",
		Long: `Wait for 'twice conduct' or Conductor's conduct, and run the steps that it sends.

Conductor's protocol has no authentication or encryption: whoever can connect
from the conductor's address can run any command as you. So the player starts
only with --no-auth, listens on FILE's player address, and obeys only its
conductor address. 'twice conduct --via ssh' needs no player.`,
		Example: "  twice player --no-auth dut.cfg",
		Args:    cobra.ExactArgs(1),
		RunE:    f.run,
	}
	f.add(cmd)
	cmd.Flags().BoolVar(&f.noAuth, "no-auth", false, "accept that the protocol has no authentication (required)")
	cmd.Flags().StringVarP(&f.bind, "bind", "b", "", "listen on this `ADDRESS` in place of the file's player address")
	cmd.Flags().IntVarP(&f.port, "port", "p", 0, "listen on this `PORT` in place of the file's cmdport")
	cmd.Flags().StringVarP(&f.logFile, "log-file", "l", "", "append the log, and the output of background steps, to `FILE` too")
	return cmd
}

func (f *playerFlags) run(cmd *cobra.Command, args []string) error {
	if !f.noAuth {
		return fault.Inputf("a player runs any command that comes from its conductor's address, with no authentication; " +
			"add --no-auth if you trust that network and that machine's users, or use 'twice conduct --via ssh', which needs no player")
	}
	if cmd.Flags().Changed("port") && (f.port < 1 || f.port > 65535) {
		return fault.Inputf("--port is %d; give from 1 to 65535", f.port)
	}
	var warnings []string
	file, err := interrupt.Value(cmd.Context(), func() (file *cfg.Player, err error) {
		file, warnings, err = cfg.LoadPlayer(args[0])
		return file, err
	})
	if err != nil {
		return err
	}
	p := &player.Player{Log: f.log(cmd.ErrOrStderr()), Spawned: cmd.OutOrStdout()}
	if p.Limit, err = f.limit(cmd, file.MaxMessageMB); err != nil {
		return err
	}
	if p.Conductors, err = wire.Resolve(cmd.Context(), file.Conductor); err != nil {
		return fault.Inputf("%s: %w; check the conductor address", file.Path, err)
	}
	if slices.ContainsFunc(p.Conductors, netip.Addr.IsUnspecified) {
		return fault.Inputf("%s: conductor is %s, which no connection comes from; write the conductor's own address", file.Path, file.Conductor)
	}
	if f.logFile != "" {
		log, err := os.OpenFile(f.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		if err != nil {
			return fault.Inputf("cannot write the log to %s: %w; choose another file with -l", f.logFile, errors.Unwrap(err))
		}
		defer log.Close()
		p.Log = slog.New(slog.NewMultiHandler(p.Log.Handler(), conductor.NewLog(log, slog.LevelDebug).Handler()))
		p.Spawned = io.MultiWriter(log, p.Spawned)
	}
	for _, warning := range warnings {
		p.Log.Warn(warning)
	}
	l, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(f.bind, file.Address), fmt.Sprint(cmp.Or(f.port, file.CmdPort))))
	if err != nil {
		return fmt.Errorf("%s: %w; check that the file is this host's and that no other player runs, or give --bind or --port", file.Path, err)
	}
	fmt.Fprintln(cmd.OutOrStdout(), "Player listening on", l.Addr())
	p.Log.Info("ready", "address", l.Addr(), "conductor", file.Conductor)
	p.Serve(cmd.Context(), l.(*net.TCPListener))
	return nil // a signal is a player's ordinary end
}
