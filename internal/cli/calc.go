package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/packet/ether"
	"twice/internal/report"
	"twice/internal/results/foreign"
)

func calcCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "calc",
		Short: "Work out line rates, IMIX, RSS hashes and state-table sizes",
		Long:  "The arithmetic of Ethernet and of firewalls. A frame's size includes its FCS.",
		Example: `  twice calc line-rate 10G 64
  twice calc rate 3.2Mpps imix --speed 10G
  twice calc goodput 10G 1518 --tcp
  twice calc imix 700kpps
  twice calc hash 66.9.149.187:2794 161.142.100.80:1766
  twice calc spread --queues 8 --src 198.18.0.1-198.18.0.20 --dst 198.19.0.1-198.19.0.100
  twice calc states 5M`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().Bool("json", false, "print JSON")
	cmd.AddCommand(calcLineRate(), calcRate(), calcGoodput(), calcIMIX(), calcHash(), calcSpread(), calcStates())
	return cmd
}

// calculation makes a RunE of a function that writes tab-separated text and
// returns the same as a value for --json. Whatever fails is bad input.
func calculation(fn func(text io.Writer, args []string) (any, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		var text strings.Builder
		table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
		value, err := fn(table, args)
		if err != nil {
			return fault.As(fault.Input, err)
		}
		if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
			return textfile.WriteJSON(cmd.OutOrStdout(), value)
		}
		table.Flush()
		_, err = io.WriteString(cmd.OutOrStdout(), text.String())
		return err
	}
}

// calcSpeed reads "10G", "10GbE" or "10Gbps".
func calcSpeed(s string) (float64, error) {
	for _, text := range []string{s, strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(s), "be"), "bit") + "bps"} {
		if r, err := ether.ParseRate(text); err == nil && r.Unit == ether.Bits && r.Value >= 1000 {
			return r.Value, nil
		}
	}
	return 0, fmt.Errorf("%q is no link speed; write it like 10G or 2.5Gbps", s)
}

// calcWhole writes a number in full, with commas.
func calcWhole(v float64) string { return report.Value(math.Floor(v+1e-6), "") }

func calcBits(v float64) string { return ether.Scaled(v) + "b/s" }

// calcRow is a load at one size.
type calcRow struct {
	Size        string   `json:"size"`
	MeanSize    float64  `json:"mean_size"`
	PPS         float64  `json:"pps"` // whole frames
	NsPerPacket float64  `json:"ns_per_packet"`
	Wire        float64  `json:"wire_bps"`
	Frames      float64  `json:"frame_bps"`
	Payload     float64  `json:"payload_bytes"`
	Goodput     float64  `json:"goodput_bps"`
	Percent     *float64 `json:"percent_line_rate,omitempty"`
	Cycles      *float64 `json:"cycles_per_packet,omitempty"`
}

// calcLoad is the flags and the table that line-rate, rate and goodput share.
type calcLoad struct {
	stack ether.Stack
	sizes []string
	speed string
	ghz   float64
}

func newCalcLoad(cmd *cobra.Command) *calcLoad {
	l, f := new(calcLoad), cmd.Flags()
	f.StringVar(&l.speed, "speed", "", "the link's `SPEED`, as in 10G")
	f.StringSliceVar(&l.sizes, "size", nil, "frame `SIZES`: bytes, imix or a genome (default: those of RFC 2544, and imix)")
	f.BoolVar(&l.stack.TCP, "tcp", false, "count the payload of TCP, not of UDP")
	f.BoolVar(&l.stack.IPv6, "ipv6", false, "count IPv6's header, not IPv4's")
	f.IntVar(&l.stack.Tags, "vlan-tags", 0, "VLAN tags within each frame")
	f.IntVar(&l.stack.Extra, "overhead", 0, "further `BYTES` of headers: 12 for TCP timestamps, 50 for VXLAN")
	f.Float64Var(&l.ghz, "ghz", 0, "also give the cycles a packet on one core at this clock")
	return l
}

func (l *calcLoad) rows(rate ether.Rate, speed float64, names []string) ([]calcRow, error) {
	switch {
	case l.stack.Tags < 0 || l.stack.Tags > 8 || l.stack.Extra < 0 || l.stack.Extra > ether.MaxFrame:
		return nil, fmt.Errorf("--vlan-tags runs from 0 to 8, and --overhead from 0 to %d", ether.MaxFrame)
	case !(l.ghz >= 0 && l.ghz <= 100):
		return nil, fmt.Errorf("--ghz %g: give the clock in gigahertz, as in 2.6", l.ghz)
	}
	names = slices.Concat(l.sizes, names)
	chosen := len(names) > 0
	if !chosen {
		names = []string{"64", "128", "256", "512", "1024", "1280", "1518", "imix"}
	}
	var rows []calcRow
	var refusal error
	for _, name := range names {
		sizes, err := ether.ParseSizes(name)
		if err != nil {
			return nil, err
		}
		size := sizes.Mean()
		pps, err := rate.PPS(size, speed)
		if least := l.stack.Overhead(); slices.Min(sizes) < least {
			err = fmt.Errorf("a frame of %d bytes can't hold these headers; the smallest that can has %d", slices.Min(sizes), least)
		} else if err == nil && pps < 1e-3 {
			err = fmt.Errorf("%s is next to no packets; give a higher rate", rate)
		}
		if err != nil && chosen {
			return nil, err
		} else if err != nil { // of the usual sizes, show those that are possible
			refusal = cmp.Or(refusal, err)
			continue
		}
		row := calcRow{
			Size: name, MeanSize: size, PPS: math.Floor(pps + 1e-6), NsPerPacket: 1e9 / pps, Wire: ether.WireBits(pps, size),
			Frames: pps * 8 * size, Payload: size - float64(l.stack.Overhead()), Goodput: l.stack.Goodput(pps, size),
		}
		if speed > 0 {
			row.Percent = new(100 * row.Wire / speed)
		}
		if l.ghz > 0 {
			row.Cycles = new(row.NsPerPacket * l.ghz)
		}
		rows = append(rows, row)
	}
	if rows == nil {
		return nil, refusal
	}
	return rows, nil
}

// table answers for a rate; full is set where that is the line rate.
func (l *calcLoad) table(w io.Writer, rate ether.Rate, sizes []string, full bool) (any, error) {
	var speed float64
	if l.speed != "" {
		var err error
		if speed, err = calcSpeed(l.speed); err != nil {
			return nil, err
		}
	}
	rows, err := l.rows(rate, speed, sizes)
	if err != nil {
		return nil, err
	}
	protocol := "UDP"
	if l.stack.TCP {
		protocol = "TCP"
	}
	lines := [][]string{{"size", "frames/s", "time a frame", "frame bits", protocol + " payload", "goodput"}}
	add := func(i int, head, text string) {
		if i == 0 {
			lines[0] = append(lines[0], head)
		}
		lines[i+1] = append(lines[i+1], text)
	}
	for i, r := range rows {
		lines = append(lines, []string{r.Size, calcWhole(r.PPS), report.Value(r.NsPerPacket, "ns"), calcBits(r.Frames), fmt.Sprintf("%.5g bytes", r.Payload), calcBits(r.Goodput)})
		if !full {
			add(i, "on the wire", calcBits(r.Wire))
		}
		if !full && r.Percent != nil {
			add(i, "of line rate", report.Value(*r.Percent, "%"))
		}
		if r.Cycles != nil {
			add(i, "cycles", calcWhole(*r.Cycles))
		}
	}
	for _, line := range lines {
		fmt.Fprintln(w, strings.Join(line, "\t"))
	}
	return struct {
		Speed float64   `json:"speed,omitempty"`
		Sizes []calcRow `json:"sizes"`
	}{speed, rows}, nil
}

// atLineRate makes a command that takes a speed and sizes, and fills the link.
func atLineRate(cmd *cobra.Command) *cobra.Command {
	l := newCalcLoad(cmd)
	cmd.RunE = calculation(func(w io.Writer, args []string) (any, error) {
		if l.speed == "" && len(args) == 0 {
			return nil, fmt.Errorf("give the link's speed, as in '%s 10G 64'", cmd.CommandPath())
		} else if l.speed == "" {
			l.speed, args = args[0], args[1:]
		}
		return l.table(w, ether.Rate{Value: 100, Unit: ether.Percent}, args, true)
	})
	return cmd
}

func calcLineRate() *cobra.Command {
	return atLineRate(&cobra.Command{
		Use:     "line-rate SPEED [SIZE...]",
		Aliases: []string{"linerate", "line"},
		Short:   "The frames a second that fill a link, and the time for each",
		Example: "  twice calc line-rate 10G\n  twice calc line-rate 100G 64 imix --ghz 2.6",
	})
}

func calcGoodput() *cobra.Command {
	return atLineRate(&cobra.Command{
		Use:     "goodput SPEED [SIZE...]",
		Short:   "The payload that a full link carries",
		Example: "  twice calc goodput 10G 1518 --tcp --overhead 12\n  twice calc goodput 1G --ipv6 --vlan-tags 1",
	})
}

func calcRate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rate RATE [SIZE...]",
		Aliases: []string{"time"},
		Short:   "Convert a rate among packets, bits, time a packet and percent of line rate",
		Example: "  twice calc rate 3.2Mpps 64 --speed 10G\n  twice calc rate 2Gbps imix\n  twice calc rate 50% --speed 25G",
		Args:    cobra.MinimumNArgs(1),
	}
	l := newCalcLoad(cmd)
	cmd.RunE = calculation(func(w io.Writer, args []string) (any, error) {
		rate, err := ether.ParseRate(args[0])
		if err != nil {
			return nil, err
		}
		if rate.Unit == ether.Max {
			rate = ether.Rate{Value: 100, Unit: ether.Percent}
		}
		return l.table(w, rate, args[1:], false)
	})
	return cmd
}

func calcIMIX() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "imix [RATE]",
		Short: "What a mix of sizes averages, and what a rate comes to in it",
		Long: `Describe the simple IMIX or an RFC 6985 genome. With a rate in packets, give the
bits that it carries; with one in bits on the wire, the packets. A router that
fills both directions of a link forwards twice the link's rate.`,
		Example: "  twice calc imix\n  twice calc imix 700kpps\n  twice calc imix 10Gbps --mix aaafg",
		Args:    cobra.MaximumNArgs(1),
	}
	mix := cmd.Flags().String("mix", "imix", "the `MIX`: imix, or a genome")
	cmd.RunE = calculation(func(w io.Writer, args []string) (any, error) {
		sizes, err := ether.ParseSizes(*mix)
		if err != nil {
			return nil, err
		}
		mean := sizes.Mean()
		out := map[string]any{"sizes": sizes, "mean_size": mean, "mean_ip_size": sizes.IPMean(), "mean_wire_size": mean + ether.Gap}
		var parts []string
		for sorted := slices.Sorted(slices.Values(sizes)); len(sorted) > 0; {
			n, _ := slices.BinarySearch(sorted, sorted[0]+1)
			parts, sorted = append(parts, fmt.Sprintf("%d × %d", n, sorted[0])), sorted[n:]
		}
		fmt.Fprintf(w, "mix\t%s bytes\n", strings.Join(parts, ", "))
		fmt.Fprintf(w, "mean size\t%.2f bytes (IP packet %.2f, on the wire %.2f)\n", mean, sizes.IPMean(), mean+ether.Gap)
		for _, link := range []struct {
			key   string
			speed float64
		}{{"fills_1g_both_ways_pps", 1e9}, {"fills_10g_both_ways_pps", 10e9}} {
			one := ether.LineRate(link.speed, mean)
			out[link.key] = math.Round(2 * one)
			fmt.Fprintf(w, "fills %s\t%s frames/s one way, %s both ways\n", calcBits(link.speed), calcWhole(one), calcWhole(math.Round(2*one)))
		}
		if len(args) == 0 {
			return out, nil
		}
		rate, err := ether.ParseRate(args[0])
		if err != nil || rate.Unit != ether.Packets && rate.Unit != ether.Bits {
			return nil, fmt.Errorf("%q is no rate in packets or bits; write it like 700kpps or 2Gbps", args[0])
		}
		pps, err := rate.PPS(mean, 0)
		wire, frames, ip := ether.WireBits(pps, mean), pps*8*mean, pps*8*sizes.IPMean()
		out["pps"], out["wire_bps"], out["frame_bps"], out["ip_bps"] = math.Floor(pps), wire, frames, ip
		fmt.Fprintf(w, "%s\t%s frames/s: %s on the wire, %s of frames, %s of IP\n", rate, calcWhole(pps), calcBits(wire), calcBits(frames), calcBits(ip))
		return out, err
	})
	return cmd
}

func calcStates() *cobra.Command {
	return &cobra.Command{
		Use:     "states FLOWS",
		Aliases: []string{"tables"},
		Short:   "Size the state tables of pf, ipfw and conntrack for so many flows",
		Example: "  twice calc states 200000\n  twice calc states 5M",
		Args:    cobra.ExactArgs(1),
		RunE: calculation(func(w io.Writer, args []string) (any, error) {
			flows, err := foreign.ParseNumber(strings.NewReplacer("k", "e3", "m", "e6").Replace(strings.ToLower(args[0])), '.')
			if err != nil || flows < 1 || flows > 1e9 || flows != math.Trunc(flows) {
				return nil, fmt.Errorf("%q is no number of flows; give 1 to 1000M, as in 200000 or 5M", args[0])
			}
			t := ether.SizeStateTables(int64(flows))
			fmt.Fprintf(w, "pf\tpf.conf\tset limit states %d   # two for each forwarded flow\n", t.PF.States)
			fmt.Fprintf(w, "\tloader.conf\tnet.pf.states_hashsize=%d   # takes %s MiB\n", t.PF.HashSize, strconv.FormatFloat(math.Ceil(float64(t.PF.HashBytes)/(1<<20)*10)/10, 'f', -1, 64))
			fmt.Fprintf(w, "ipfw\tsysctl\tnet.inet.ip.fw.dyn_max=%d\n\tsysctl\tnet.inet.ip.fw.dyn_buckets=%d\n", t.IPFW.Max, t.IPFW.Buckets)
			fmt.Fprintf(w, "conntrack\tsysctl\tnet.netfilter.nf_conntrack_max=%d\n\tsysctl\tnet.netfilter.nf_conntrack_buckets=%d\n", t.Conntrack.Max, t.Conntrack.Buckets)
			fmt.Fprintf(w, "\nThese hold %s flows and no more: leave room, and keep a default that is larger.\n", calcWhole(flows))
			return t, nil
		}),
	}
}
