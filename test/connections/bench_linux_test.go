package connections

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"twice/internal/testenv/desk"
)

// TestMain lets steps run this binary as a client or a server of kernel sockets.
func TestMain(m *testing.M) {
	switch os.Getenv("SOCKETS") {
	case "server":
		serve()
	case "client":
		fmt.Println(connect())
	default:
		m.Run()
	}
}

var server = &unix.SockaddrInet4{Addr: [4]byte{198, 19, 0, 2}, Port: 8080}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func serve() {
	listener := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
	must(0, unix.Bind(listener, server))
	must(0, unix.Listen(listener, 4096))
	for {
		if fd, _, err := unix.Accept(listener); err == nil {
			unix.Close(fd)
		}
	}
}

// connect returns the connections a second of a client that waits for the server to close each.
func connect() float64 {
	start, n := time.Now(), 0.0
	for ; time.Since(start) < time.Second; n++ {
		fd := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
		if unix.Connect(fd, server) != nil {
			n--
		}
		unix.Read(fd, make([]byte, 1))
		unix.Close(fd)
	}
	return n / time.Since(start).Seconds()
}

// BenchmarkSockets sets new connections against those of kernel sockets, through the same NAT and in turns.
func BenchmarkSockets(b *testing.B) {
	const device = "dut = { stateful = true, nat = true }\n"
	d, self := newDesk(b), must(os.Executable())
	var sockets, searched, loaded float64
	for range 3 {
		sockets += *run(d, device+fmt.Sprintf(`measure = { kind = "command", command = { host = "source", run = "SOCKETS=client %s" } }
steps.sink.startup = { run = "SOCKETS=server %[1]s", background = true }`, self)).Completes().Cases[0].Median
		const tcp = device + "traffic.protocol = 'tcp'\n"
		searched += *run(d, tcp+"measure = { kind = 'connections', loss = '0.5%' }", "--duration=200ms").Completes().Cases[0].Median
		loaded += *run(d, tcp+"traffic.state = 'new'", "--duration=1s").Completes().Cases[0].Median
	}
	b.ReportMetric(sockets/3, "sockets/s")
	b.ReportMetric(searched/sockets, "connections-x-sockets")
	b.ReportMetric(loaded/sockets, "new-x-sockets")
}

// BenchmarkMillion measures what a million established flows cost the testers, and how long a million routes take.
func BenchmarkMillion(b *testing.B) {
	d := newDesk(b)
	// The agent is the first process of a local host. The kernel's share of a shared map is in it once touched.
	const peak = `grep VmHWM /proc/1/status >$TWICE_FILES/peak`
	s := run(d, fmt.Sprintf(`traffic = { state = "established", flows = 1_000_000, protocol = "tcp", ip = [4, 6] }
steps = { source.collect = %q, sink.collect = %[1]q }`, peak)).Completes()
	desk.Balanced(b, s)
	for i, c := range s.Cases {
		kB := 0
		for _, host := range []string{"source", "sink"} {
			kB += sum(left(d, i, "../"+host+"/peak"), `(\d+) kB`)
		}
		b.ReportMetric(float64(kB)/1000, "MB/"+c.Name)
	}

	random, routes := rand.New(rand.NewPCG(1, 1)), map[netip.Prefix]bool{}
	var file strings.Builder
	for len(routes) < 1_000_000 {
		a := netip.AddrFrom4([4]byte{byte(1 + random.IntN(126)), byte(random.Uint32()), byte(random.Uint32())})
		if route := netip.PrefixFrom(a, max(18+random.IntN(7), 18+random.IntN(7))).Masked(); !routes[route] {
			routes[route] = true
			fmt.Fprintln(&file, route)
		}
	}
	d.Write("routes.txt", file.String())
	start := time.Now()
	run(d, "dut.route_file = 'routes.txt'\ntraffic = { dst = 'routes', flows = 1_000_000 }").Completes()
	b.ReportMetric(time.Since(start).Seconds(), "s/run-with-routes")
}
