package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/interrupt"
	"twice/internal/base/wording"
	"twice/internal/command/firewall"
	"twice/internal/experiment"
	"twice/internal/packet/probe"
	"twice/internal/plan/device"
	"twice/internal/plan/reach"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/trial/runner"
)

// firewallFlags are those of 'twice firewall'.
type firewallFlags struct {
	*sessionFlags
	format *reportFormat

	inPort, outPort, src, dst, protocol string
	port                                int

	probeOnly, noAdvice, print, failIfDifferent bool
}

func firewallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "firewall FILE [FILE]",
		Short: "See what a rule file passes and costs, and what a rewrite changed",
		Long: `Firewall loads a file of nftables or of iptables-save into a lab of its own, and
says what the rules let through, how fast they are, which of them cost most, and
what would make them faster. With two files it also says where they behave
differently. It needs no root, and never changes the files or this machine's rules.`,
		Example: `  twice firewall /etc/nftables.conf
  twice firewall rules.v4 --in eth1 --out eth0 --protocol udp --port 53
  twice firewall today.rules tomorrow.nft --probe-only --fail-if-different`,
		Args: cobra.RangeArgs(1, 2),
	}
	f, flags := &firewallFlags{sessionFlags: new(sessionFlags), format: addFormat(cmd)}, cmd.Flags()
	flags.StringVar(&f.inPort, "in", "", "measure packets that come in by this `PORT`")
	flags.StringVar(&f.outPort, "out", "", "and leave by this `PORT`")
	flags.StringVar(&f.src, "src", "", "from this `ADDRESS` or network")
	flags.StringVar(&f.dst, "dst", "", "to this `ADDRESS` or network")
	flags.StringVar(&f.protocol, "protocol", "", "of this `PROTOCOL`, tcp or udp")
	flags.IntVar(&f.port, "port", 0, "to this destination port")
	flags.BoolVar(&f.probeOnly, "probe-only", false, "say what passes and what differs, and measure nothing")
	flags.BoolVar(&f.noAdvice, "no-advice", false, "measure the files, and try no changes")
	flags.BoolVar(&f.print, "print-experiment", false, "print the experiment file that would be run, and stop")
	flags.BoolVar(&f.failIfDifferent, "fail-if-different", false, "exit with status 3 if the two files behave differently")
	flags.IntVar(&f.rounds, "rounds", 0, "measure so many rounds (default 6)")
	flags.DurationVar(&f.duration, "duration", 0, "load each case so long in a round (default 250ms)")
	f.addLocal(cmd, "results")
	cmd.MarkFlagsMutuallyExclusive("print-experiment", "fail-if-different")
	cmd.RunE = f.run
	return cmd
}

func (f *firewallFlags) wish(cmd *cobra.Command) (w reach.Wish, err error) {
	network := func(flag, text string) netip.Prefix {
		prefix, wrong := experiment.ParsePrefix(text)
		if wrong != nil && text != "" {
			err = fault.Inputf("--%s %s: give an address or a network, like 192.168.1.10 or 192.168.1.0/24", flag, text)
		}
		return prefix.Masked()
	}
	w = reach.Wish{In: f.inPort, Out: f.outPort, Src: network("src", f.src), Dst: network("dst", f.dst), Port: uint16(f.port)}
	for flag, name := range map[string]string{"in": f.inPort, "out": f.outPort} {
		if strings.Contains(name, "/") {
			return w, fault.Inputf("--%s %s: here that names a port of the firewall; the results' folder is --results", flag, name)
		} else if wrong := device.CheckPort(name); name != "" && wrong != nil {
			return w, fault.Inputf("--%s: %w", flag, wrong)
		}
	}
	switch {
	case f.inPort == "lo" || f.outPort == "lo":
		return w, fault.Inputf("nothing is forwarded by lo; name the ports of two networks")
	case f.inPort != "" && f.inPort == f.outPort:
		return w, fault.Inputf("--in and --out are both %s, and a load needs two ports; name another", f.inPort)
	case cmd.Flags().Changed("port") && (f.port < 1 || f.port > 65535):
		return w, fault.Inputf("--port %d is impossible; give 1 to 65535", f.port)
	}
	err = cmp.Or(err, choiceFlag("protocol", &f.protocol, "tcp", "udp"))
	w.Protocol = map[string]uint8{"tcp": probe.TCP, "udp": probe.UDP}[f.protocol]
	return w, err
}

func (f *firewallFlags) run(cmd *cobra.Command, files []string) (err error) {
	wish, err := f.wish(cmd)
	if f.failIfDifferent && len(files) < 2 {
		err = fault.Inputf("--fail-if-different compares two files; name the second")
	}
	if err = cmp.Or(err, f.override(cmd, new(experiment.Measure)), results.CheckFree(f.out)); err != nil {
		return err
	}
	if err := becomePrivileged(cmd); err != nil {
		return err
	}
	q, err := interrupt.Value(cmd.Context(), func() (*firewall.Inquiry, error) { return firewall.Open(cmd.Context(), wish, files...) })
	if err == nil {
		err = q.Probe(cmd.Context())
	}
	if err != nil {
		return err
	}
	measures := q.Measurable() && !f.probeOnly
	f.text = q.Experiment(measures || f.print)
	if f.print {
		if !q.Measurable() {
			return fault.Inputf("there is no experiment. %s", strings.Join(q.Notes, " "))
		}
		_, err := cmd.OutOrStdout().Write(f.text)
		return err
	}
	s, err := openSession(cmd, f.sessionFlags, "the firewall's experiment", strictly)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if measures {
		err = s.begin(cmd.Context())
	} else {
		s.Follow(experiment.CaseAxis, s.Experiment.Cases)
		err = s.record()
	}
	if err != nil {
		return err
	}
	if measures {
		err = f.measure(s, q)
	}
	if err == nil {
		err = s.Finish(q.Notes...)
	}
	// What the probes found stands, also where measuring failed.
	err = cmp.Or(err, f.show(s, q))
	if err == nil && f.failIfDifferent && len(q.Differences) > 0 {
		err = fault.As(fault.Gate, fmt.Errorf("--fail-if-different: probes found %s", wording.Count(len(q.Differences), "difference")))
	}
	return err
}

// show stores what the probes found beside the trials, and writes the report.
func (f *firewallFlags) show(s *session, q *firewall.Inquiry) error {
	if err := s.Folder.WriteJSON(results.FirewallFile, q.Firewall); err != nil {
		return err
	}
	sum, err := s.summarize()
	if sum == nil {
		return err
	}
	return errors.Join(err, f.format.write(s.cmd, sum))
}

func strictly(o *runner.Options) error {
	o.Strict = true
	return nil
}

// measure runs the experiment, times the rules, and tries the cures.
func (f *firewallFlags) measure(s *session, q *firewall.Inquiry) error {
	ctx := s.cmd.Context()
	if err := s.runRounds(); err != nil {
		return err
	}
	s.progress.stop()
	measured, err := summary.Load(s.Folder.Dir)
	if err != nil {
		return err
	}
	if err := s.Prolong(); err != nil {
		return err
	}
	if err := q.Price(ctx, measured); err != nil || f.noAdvice {
		return err
	}
	if err := s.Folder.Shield(firewall.AdviceDir, s.RuleFiles()...); err != nil {
		return err
	}
	return q.Advise(ctx, s.Folder, measured, func(text []byte) (_ *summary.Summary, err error) {
		flags := *f.sessionFlags
		flags.text, flags.out = text, filepath.Join(s.Folder.Dir, firewall.AdviceDir, "results")
		trial, err := openSession(s.cmd, &flags, "the advice's experiment", nil)
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, trial.Close()) }()
		fmt.Fprintln(trial.progress, "Trying changes on copies of the rules.")
		if err := trial.begin(ctx); err != nil {
			return nil, err
		}
		if err := trial.runRounds(); err != nil {
			return nil, err
		}
		return trial.summarize()
	})
}
