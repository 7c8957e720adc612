package generator

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"twice/internal/base/sched"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
	"twice/internal/testenv"
)

// The method of every race: each racer has its own veth pair, whose far end
// counts and drops 64-byte frames. All send on CPU 0, one at a time, in shuffled
// rounds of short turns. A ratio is the median of those within a round.
const (
	raceRounds = 30
	raceTurn   = 40 * time.Millisecond
)

// racer sends for one turn and returns the frames a second that arrived.
type racer struct {
	name string
	turn func() float64
}

type track struct {
	*testing.B
	pairs int
}

func newTrack(b *testing.B) *track {
	porttest.Pair(b, 1500)
	if _, err := sched.Pin(1); err != nil {
		testenv.Missing(b, "CPUs 0 and 1")
	}
	return &track{B: b}
}

// pair makes a veth pair, and returns its near end and the count of arrivals.
func (tr *track) pair() (near string, arrived func() uint64) {
	tr.pairs++
	near, far := fmt.Sprint("g", tr.pairs), fmt.Sprint("s", tr.pairs)
	porttest.Run(tr, "ip", "link add "+near+" up type veth peer name "+far)
	porttest.Run(tr, "ip", "link set "+far+" up")
	const drop = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, drop), asm.Return()}})
	must(tr, err)
	defer program.Close()
	attached, err := link.AttachTCX(link.TCXOptions{Interface: porttest.Link(tr, far).Attrs().Index, Program: program, Attach: ebpf.AttachTCXIngress})
	must(tr, err)
	tr.Cleanup(func() { attached.Close() })
	return near, func() uint64 { return porttest.Link(tr, far).Attrs().Statistics.RxPackets }
}

func (tr *track) twice(name string, flows int, c Config) racer {
	near, arrived := tr.pair()
	s := porttest.Stream(4, false, 0)
	s.Flows = flows
	if c.Port, c.CPUs = near, []int{0}; c.Streams == nil {
		c.Streams = []frame.Stream{s}
	}
	g := open(tr, c)
	return racer{name, func() float64 {
		before := arrived()
		sent := send(tr, g, Slice{Duration: raceTurn, Rates: []float64{Max}})[0]
		return float64(arrived()-before) / sent.End.Sub(sent.Start).Seconds()
	}}
}

// peer starts another tool, and keeps it stopped between its turns. Its rate is
// taken inside the turn, so that waking and stopping cost it nothing.
func (tr *track) peer(name, tool, args string) racer {
	near, arrived := tr.pair()
	words := strings.Fields(strings.ReplaceAll(args, "PORT", near))
	cmd := exec.Command(testenv.Tool(tr, "taskset"), append([]string{"-c", "0", testenv.Tool(tr, tool)}, words...)...)
	var output bytes.Buffer
	cmd.Dir, cmd.Stdout, cmd.Stderr = tr.TempDir(), &output, &output
	cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+cmd.Dir, "LIBXDP_SKIP_DISPATCHER=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	must(tr, cmd.Start())
	signal := func(s syscall.Signal) { syscall.Kill(-cmd.Process.Pid, s) }
	end := func() { signal(syscall.SIGKILL); cmd.Wait() }
	for deadline := time.Now().Add(15 * time.Second); arrived() < 10000; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			end()
			tr.Fatalf("%s sent nothing:\n%s", name, &output)
		}
	}
	tr.Cleanup(end)
	signal(syscall.SIGSTOP)
	return racer{name, func() float64 {
		signal(syscall.SIGCONT)
		time.Sleep(3 * time.Millisecond)
		before, start := arrived(), time.Now()
		time.Sleep(raceTurn)
		rate := float64(arrived()-before) / time.Since(start).Seconds()
		signal(syscall.SIGSTOP)
		time.Sleep(3 * time.Millisecond)
		return rate
	}}
}

// race prints each racer's rate, and returns a function for their ratios.
func (tr *track) race(racers ...racer) (ratio func(a, b string) float64) {
	rates, seed := map[string][]float64{}, rand.Uint64()
	random, order := rand.New(rand.NewPCG(seed, 0)), slices.Clone(racers)
	for range raceRounds {
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		for _, r := range order {
			rates[r.name] = append(rates[r.name], r.turn())
		}
	}
	fmt.Printf("%d shuffled rounds of %v turns on one core, seed %d; median and quartiles\n", raceRounds, raceTurn, seed)
	quartiles := func(name, unit string, scale float64, v []float64) float64 {
		v = slices.Sorted(slices.Values(v))
		fmt.Printf("  %-36s %6.3f %-4s (%.3f to %.3f)\n", name, v[len(v)/2]/scale, unit, v[len(v)/4]/scale, v[len(v)*3/4]/scale)
		return v[len(v)/2]
	}
	for _, r := range racers {
		quartiles(r.name, "Mpps", 1e6, rates[r.name])
	}
	tr.ReportMetric(0, "ns/op")
	return func(a, b string) float64 {
		ratios := slices.Clone(rates[a])
		for i := range ratios {
			ratios[i] /= rates[b][i]
		}
		return quartiles(a+" / "+b, "x", 1, ratios)
	}
}

// peerInputs writes the 2,000 flows of a race for tcpreplay and for trafgen.
func peerInputs(b *testing.B) (capture, config string) {
	s := porttest.Stream(4, false, 0)
	s.Flows = 2000
	var pcap, text bytes.Buffer
	w := pcapgo.NewWriter(&pcap)
	must(b, w.WriteFileHeader(1500, layers.LinkTypeEthernet))
	for flow := range s.Flows {
		sample := frame.Sample(s, 0, 0, flow)
		must(b, w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(1, 0), Length: len(sample), CaptureLength: len(sample)}, sample))
		fmt.Fprintf(&text, "{ %s }\n", strings.ReplaceAll(fmt.Sprintf("% #x", sample), " ", ", "))
	}
	capture, config = filepath.Join(b.TempDir(), "flows.pcap"), filepath.Join(b.TempDir(), "flows.cfg")
	must(b, os.WriteFile(capture, pcap.Bytes(), 0o644))
	must(b, os.WriteFile(config, text.Bytes(), 0o644))
	return capture, config
}

func testpmd(device, options string) string {
	return "--no-huge -m 256 --no-pci --no-shconf --no-telemetry --lcores 0@1,1@0 --vdev net_af_xdp0,iface=PORT" + device +
		" -- --forward-mode=txonly --txpkts=60 --total-num-mbufs=16384 --no-mlockall --stats-period=1000 " + options
}

// BenchmarkPeers races Twice against other generators. Each of those runs with
// several settings, and counts with its best.
func BenchmarkPeers(b *testing.B) {
	tr := newTrack(b)
	capture, config := peerInputs(b)
	trafgen := "--dev PORT --conf " + config + " --cpus 1 --no-sock-mem --notouch-irq --no-cpu-stats"
	peers := [][]racer{{
		tr.peer("testpmd", "dpdk-testpmd", testpmd("", "")),
		tr.peer("testpmd no busy poll", "dpdk-testpmd", testpmd(",busy_budget=0", "")),
		tr.peer("testpmd burst 64", "dpdk-testpmd", testpmd(",busy_budget=0", "--burst=64")),
	}, {
		tr.peer("tcpreplay", "tcpreplay", "--intf1=PORT --topspeed --preload-pcap --loop=0 --no-flow-stats "+capture),
	}, {
		tr.peer("trafgen", "trafgen", trafgen),
		tr.peer("trafgen small ring", "trafgen", trafgen+" --ring-size 512KiB"),
		tr.peer("trafgen sendto", "trafgen", trafgen+" --gap 0"),
	}}
	ratio := tr.race(slices.Concat(append(peers, []racer{
		tr.twice("twice", 2000, Config{}),
		tr.twice("twice af_packet", 2000, Config{Backend: "af_packet"}),
		tr.twice("twice trains", 2000, Config{Trains: true}),
	})...)...)
	againstBest := func(name string, settings []racer) float64 {
		var ratios []float64
		for _, r := range settings {
			ratios = append(ratios, ratio(name, r.name))
		}
		return slices.Min(ratios)
	}
	for _, settings := range peers {
		b.ReportMetric(againstBest("twice", settings), "x-"+settings[0].name)
	}
	b.ReportMetric(againstBest("twice trains", peers[0]), "trains-x-testpmd")
}
