package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
)

// genFlags holds the flags of gen as they were typed.
type genFlags struct {
	config                                     generator.Config
	dstMAC, srcMAC, src, dst, srcPort, dstPort string
	protocol, size, rate, speed, cpus          string
	ip, flows, vlan                            int
	duration                                   time.Duration
	count                                      uint64
}

func (f *genFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.config.Port, "port", "", "the `port` to send from")
	flags.StringVar(&f.dstMAC, "dst-mac", "", "the Ethernet `address` of the next hop")
	flags.StringVar(&f.srcMAC, "src-mac", "", "the Ethernet `address` to send from (default: the port's)")
	flags.StringVar(&f.src, "src", "", "source address or `prefix` (default: in the benchmark range)")
	flags.StringVar(&f.dst, "dst", "", "destination address or `prefix` (default: in the benchmark range)")
	flags.StringVar(&f.srcPort, "src-port", "", "source port or `range` (default 1024-65535)")
	flags.StringVar(&f.dstPort, "dst-port", "", "destination port or `range` (default 10081-49151)")
	flags.IntVar(&f.ip, "ip", 0, "4 or 6 (default: that of --src or --dst, else 4)")
	flags.StringVar(&f.protocol, "protocol", "udp", "udp, or tcp for SYN frames")
	flags.IntVar(&f.vlan, "vlan", 0, "tag the frames with this VLAN `id`")
	flags.StringVar(&f.size, "size", "", "`bytes` with FCS, imix, or an RFC 6985 genome (default: the smallest, 64 for IPv4 UDP)")
	flags.IntVar(&f.flows, "flows", 2000, "distinct flows, up to 10 million")
	flags.StringVar(&f.rate, "rate", "max", "max, or a `rate` like 200kpps, 2Gbps or 50%")
	flags.StringVar(&f.speed, "speed", "", "the link's `speed`, like 10Gbps (default: the card's)")
	flags.DurationVar(&f.duration, "duration", 10*time.Second, "how long to send")
	flags.Uint64Var(&f.count, "count", 0, "stop after so many `frames`; lifts the default duration")
	flags.StringVar(&f.cpus, "cpus", "", "a `list` like 2-5: one pinned thread and queue for each (default: one thread, anywhere)")
	flags.Uint32Var(&f.config.Trial, "trial", 0, "the trial `id` in the marker (default: random)")
	flags.StringVar(&f.config.Backend, "backend", "", "on Linux af_xdp or af_packet, on FreeBSD netmap or bpf (default: the best that works)")
	flags.BoolVar(&f.config.Trains, "trains", false, "send up to 64 frames of a flow at a time, through segmentation offload")
	flags.BoolVar(&f.config.AnyDestination, "any-destination", false, "allow destinations outside the benchmark ranges")
	flags.BoolVar(&f.config.DefaultRouteOK, "default-route", false, "allow a port that carries a default route")
	cmd.MarkFlagRequired("port")
	cmd.MarkFlagRequired("dst-mac")
}

// readFlag parses a flag's text, unless it is empty, and names the flag in any error.
func readFlag[T any](to *T, name, text string, parse func(string) (T, error)) (err error) {
	if text == "" {
		return nil
	}
	if *to, err = parse(text); err != nil {
		return fault.Inputf("--%s: %w", name, err)
	}
	return nil
}

func (f *genFlags) parse(given func(flag string) bool) (genJob, error) {
	job := genJob{config: f.config, duration: f.duration, count: f.count}
	s := frame.Stream{Flows: f.flows, VLAN: f.vlan, TCP: strings.EqualFold(f.protocol, "tcp")}
	if err := cmp.Or(
		readFlag(&s.DstMAC, "dst-mac", f.dstMAC, frame.ParseMAC),
		readFlag(&s.SrcMAC, "src-mac", f.srcMAC, frame.ParseMAC),
		readFlag(&s.Src, "src", f.src, experiment.ParsePrefix),
		readFlag(&s.Dst, "dst", f.dst, experiment.ParsePrefix),
		readFlag(&s.SrcPort, "src-port", f.srcPort, experiment.ParsePorts),
		readFlag(&s.DstPort, "dst-port", f.dstPort, experiment.ParsePorts),
		readFlag(&s.Sizes, "size", f.size, ether.ParseSizes),
		readFlag(&job.rate, "rate", f.rate, ether.ParseRate),
		readFlag(&job.speed, "speed", f.speed, experiment.ParseSpeed),
		readFlag(&job.config.CPUs, "cpus", f.cpus, experiment.ParseCPUs),
	); err != nil {
		return job, err
	}
	ip := cmp.Or(f.ip, 4)
	if named := cmp.Or(s.Dst, s.Src); named.IsValid() {
		ip = frame.Stream{Dst: named}.IP()
	}
	// An empty value is most likely a variable that a script forgot to set.
	for name, text := range map[string]string{"dst-mac": f.dstMAC, "src": f.src, "dst": f.dst, "size": f.size, "rate": f.rate} {
		if given(name) && text == "" {
			return job, fault.Inputf("--%s is empty; give it a value", name)
		}
	}
	switch {
	case given("ip") && f.ip != 4 && f.ip != 6:
		return job, fault.Inputf("--ip: there is no IPv%d; give 4 or 6", f.ip)
	case given("ip") && f.ip != ip:
		return job, fault.Inputf("--ip is %d, but the addresses are IPv%d; leave --ip out", f.ip, ip)
	case !s.TCP && !strings.EqualFold(f.protocol, "udp"):
		return job, fault.Inputf("--protocol: %q is not one that gen sends; give udp or tcp", f.protocol)
	case f.duration <= 0:
		return job, fault.Inputf("--duration: %v sends nothing; give a time like 3s", f.duration)
	case given("count") && f.count == 0:
		return job, fault.Inputf("--count: 0 sends nothing; leave it out to send for the whole --duration")
	}
	src, dst := experiment.DefaultRanges(ip)
	s.Src, s.Dst = cmp.Or(s.Src, src), cmp.Or(s.Dst, dst)
	if s.Sizes == nil {
		s.Sizes = ether.Sizes{frame.MinSize(ip, s.TCP, s.VLAN != 0)}
	}
	job.config.Streams = []frame.Stream{s}
	return job, job.config.Check()
}
