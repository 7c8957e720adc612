package cli_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"twice/internal/packet/port/porttest"
	"twice/internal/testenv"
)

const genOnPair = "gen --port near --dst-mac 02:00:00:00:00:02 "

// packetReport has the JSON fields of gen and of sink.
type packetReport struct {
	Mode, Fallback               string
	Frames, Bytes, Foreign, Late uint64
	Doubts                       []struct{ Code string }
}

// packetRun is gen or sink, running in the test's namespace.
type packetRun struct {
	*exec.Cmd
	stdout bytes.Buffer
	stderr *bufio.Reader
	first  string // line of stderr
}

// startPackets returns once the command has said that it is at work, or why not.
func startPackets(t *testing.T, twice, args string) *packetRun {
	t.Helper()
	r := &packetRun{Cmd: exec.CommandContext(t.Context(), twice, append(strings.Fields(args), "--json")...)}
	r.Stdout = &r.stdout
	pipe, err := r.StderrPipe()
	porttest.Must(t, err)
	porttest.Must(t, r.Start())
	r.stderr = bufio.NewReader(pipe)
	r.first, _ = r.stderr.ReadString('\n')
	return r
}

func (r *packetRun) end(t *testing.T, status int) (report packetReport) {
	t.Helper()
	rest, _ := io.ReadAll(r.stderr)
	r.Wait()
	if r.ProcessState.ExitCode() != status || r.stdout.Len() > 0 && json.Unmarshal(r.stdout.Bytes(), &report) != nil {
		t.Fatalf("%v: %v, want status %d\n%s%s%s", r.Args, r.ProcessState, status, r.first, rest, &r.stdout)
	}
	return report
}

func packetLab(t *testing.T) (twice string) {
	twice = testenv.Binary(t)
	porttest.Pair(t, 1500)
	return twice
}

func TestGenAndSinkAgree(t *testing.T) {
	twice := packetLab(t)
	for args, want := range map[string]packetReport{
		"":                              {Mode: "bpf", Frames: 3000, Bytes: 1200*64 + 1200*4342/12 + 600*98},
		"--trial 2 --backend af_packet": {Mode: "af_packet", Frames: 1200, Bytes: 1200 * 4342 / 12, Late: 1800},
	} {
		sink := startPackets(t, twice, "sink --port far "+args)
		for _, gen := range []string{
			"--trial 1 --count 1200 --src 198.18.0.2 --dst 198.19.0.2 --size 64 --flows 2000 --rate max",
			"--trial 2 --count 1200 --size imix --rate 10% --speed 10Gbps --backend af_packet",
			"--trial 3 --count 600 --ip 6 --protocol tcp --vlan 7 --dst-port 80 --cpus 0",
		} {
			startPackets(t, twice, genOnPair+gen).end(t, 0)
		}
		porttest.Must(t, sink.Process.Signal(os.Interrupt))
		if got := sink.end(t, 0); got.Mode != want.Mode || got.Frames != want.Frames || got.Bytes != want.Bytes || got.Late != want.Late || got.Foreign != 0 {
			t.Errorf("sink %s: got %+v, want %+v", args, got, want)
		}
	}
}

func TestGenSaysWhenItFallsBehindOrIsInterrupted(t *testing.T) {
	twice := packetLab(t)
	if got := startPackets(t, twice, genOnPair+"--rate 500Mpps --duration 50ms").end(t, 0); len(got.Doubts) != 1 || got.Doubts[0].Code != "generator-limited" {
		t.Errorf("an impossible rate gave %+v", got)
	}
	gen := startPackets(t, twice, genOnPair+"--rate 1kpps --duration 1m")
	if line, _ := gen.stderr.ReadString('\n'); !strings.Contains(line, "pps") {
		t.Errorf("the live rate reads %q", line)
	}
	porttest.Must(t, gen.Process.Signal(os.Interrupt))
	if got := gen.end(t, 130); got.Frames == 0 {
		t.Errorf("after Ctrl-C: %+v", got)
	}
}

func TestGenFailsWhenNoFrameGetsOut(t *testing.T) {
	twice := packetLab(t)
	porttest.Run(t, "ip", "link set far mtu 500")
	startPackets(t, twice, genOnPair+"--size 1000 --count 100").end(t, 1)
}

func TestKilledSinkLeavesNothingAttached(t *testing.T) {
	twice := packetLab(t)
	porttest.Run(t, "ip", "address add 198.19.0.2/15 dev far")
	delivered := func() bool {
		startPackets(t, twice, genOnPair+"--count 10").end(t, 0)
		return strings.Contains(porttest.Run(t, "nstat", "--ignore --noupdate"), "UdpNoPorts")
	}
	sink := startPackets(t, twice, "sink --port far --backend bpf")
	if delivered() {
		t.Error("the sink passed marked frames to the stack")
	}
	porttest.Must(t, sink.Process.Kill())
	if sink.end(t, -1); !delivered() {
		t.Error("the dead sink still takes the frames")
	}
}

func TestGenAndSinkWithoutRoot(t *testing.T) {
	twice, err := os.Open(testenv.Binary(t))
	porttest.Must(t, err)
	defer twice.Close()
	testenv.Root(t)
	// The binary is passed open, as its folder may be closed to other users.
	const script = `ip link add near up type veth peer name far && ip link set far up || exit
		/proc/self/fd/3 sink --port far --json >&4 & sink=$!
		until grep -q "^[0-9a-f]* .* 0003 " /proc/net/packet; do sleep 0.01; done
		/proc/self/fd/3 ` + genOnPair + `--size 1518 --count 5000 --json
		kill $sink; wait $sink`
	var sinkOut, genOut, stderr bytes.Buffer
	read, write, err := os.Pipe()
	porttest.Must(t, err)
	defer read.Close()
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups",
		"unshare", "--map-root-user", "--net", "timeout", "30", "sh", "-c", script)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", &genOut, &stderr, []*os.File{twice, write}
	err = cmd.Run()
	write.Close()
	sinkOut.ReadFrom(read)
	if strings.Contains(stderr.String(), "unshare:") {
		testenv.Missing(t, "user namespaces: "+stderr.String())
	}
	var sent, counted packetReport
	if err != nil || json.Unmarshal(genOut.Bytes(), &sent) != nil || json.Unmarshal(sinkOut.Bytes(), &counted) != nil ||
		sent.Mode != "af_xdp copy" || counted.Frames != 5000 || (counted.Mode == "af_packet") != (counted.Fallback != "") {
		t.Errorf("%v\n%s%s%s", err, &stderr, &genOut, &sinkOut)
	}
}

func TestGenAndSinkRefuse(t *testing.T) {
	twice := packetLab(t)
	porttest.Run(t, "ip", "route add default dev far")
	for args, want := range map[string]string{
		genOnPair + "--dst 192.0.2.1":                        "--any-destination",
		genOnPair + "--dst 2001:db8::1":                      "--any-destination",
		genOnPair + "--port far":                             "--default-route",
		genOnPair + "--size 63":                              "--size",
		genOnPair + "--size 1519":                            "MTU",
		genOnPair + "--size 64 --ip 6":                       "use 82 or more",
		genOnPair + "--rate 15Mpps --speed 10Gbps":           "14880952pps",
		genOnPair + "--rate 50%":                             "speed",
		genOnPair + "--rate=":                                "--rate is empty",
		genOnPair + "--dst-mac 02:00":                        "--dst-mac",
		genOnPair + "--ip 6 --dst 198.19.0.2":                "leave --ip out",
		genOnPair + "--protocol icmp":                        "udp or tcp",
		genOnPair + "--duration 0":                           "--duration",
		genOnPair + "--src-port 1 --dst-port 1 --flows 9999": "hold only",
		"gen --port near":                                    "dst-mac",
		"sink --port absent":                                 "there is no port",
		"sink --port far --answer 192.0.2.0/24":              "--any-address",
	} {
		run := startPackets(t, twice, args)
		if run.end(t, 2); !strings.Contains(run.first, want) {
			t.Errorf("%s: %q lacks %q", args, run.first, want)
		}
	}
	if n := porttest.Link(t, porttest.Far).Attrs().Statistics; n.RxPackets+n.TxPackets != 0 {
		t.Errorf("refusals sent frames: %+v", n)
	}
	if got := startPackets(t, twice, genOnPair+"--port far --default-route --dst 192.0.2.1 --any-destination --count 5").end(t, 0); got.Frames != 5 {
		t.Errorf("with both guards lifted: %+v", got)
	}
}
