//go:build linux

package generators

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// playPktGen is netmap's pkt-gen, with one thread.
func playPktGen(args []string) {
	f := flag.NewFlagSet("pkt-gen", flag.ExitOnError)
	text := func(name string) *string { return f.String(name, "", "") }
	port, role, src, dst, srcMAC, dstMAC := text("i"), text("f"), text("s"), text("d"), text("S"), text("D")
	length, rate, count, period := f.Int("l", 60, ""), f.Int("R", 0, ""), f.Uint64("n", 0, ""), f.Int("T", 1000, "")
	for _, name := range strings.Split("wpcab", "") {
		f.Int(name, 0, "")
	}
	for _, name := range strings.Split("N46", "") {
		f.Bool(name, false, "")
	}
	f.Parse(args)
	say := func(function, format string, args ...any) {
		now := time.Now()
		fmt.Fprintf(os.Stderr, "%03d.%06d %s [1234] %s\n", now.Unix()%1000, now.Nanosecond()/1000, function, fmt.Sprintf(format, args...))
	}
	say("main", "interface is %s", *port)
	w := openWire(strings.TrimPrefix(*port, "netmap:"))
	if *role == "tx" && *length > w.MTU {
		say("main", "pkt_size (%d) must be <= mtu (%d)", *length, w.MTU)
		os.Exit(255)
	}

	interrupt, cancelled := make(chan os.Signal, 1), new(atomic.Bool)
	signal.Notify(interrupt, syscall.SIGINT)
	go func() {
		<-interrupt
		say("sigint_h", "received control-C on thread 0x1")
		cancelled.Store(fault() != "hang")
	}()
	counter, took := &w.received, make(chan time.Duration, 1)
	if *role == "rx" {
		go w.receive(nil)
	} else {
		counter = &w.sent
		sources, destinations := endpoints(*src), endpoints(*dst)
		go func() {
			say("sender_body", "start, fd 3 main_fd 3")
			start, pps := time.Now(), float64(topRate)
			if *rate > 0 {
				start, pps = start.Truncate(time.Second).Add(2*time.Second), float64(*rate)
				time.Sleep(time.Until(start))
			}
			w.send(pps, *count, cancelled.Load, func(n uint64) []byte {
				i := int(n)
				return udpFrame(*srcMAC, *dstMAC, sources[i%len(sources)], destinations[i/len(sources)%len(destinations)], *length)
			})
			took <- time.Since(start)
		}()
	}

	var before uint64
	for then, done := time.Now(), false; !done; {
		time.Sleep(time.Duration(*period) * time.Millisecond)
		done = len(took) > 0
		now, total := time.Now(), counter.Load()
		n, usec := float64(total-before), float64(now.Sub(then).Microseconds())
		say("main_thread", "%.0f pps (%.0f pkts %.0f bps in %.0f usec) 1.00 avg_batch 0 min_space", n*1e6/usec, n, n*480e6/usec, usec)
		if then, before = now, total; fault() == "crash "+*role && total > 2000 {
			syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
	}
	if before == 0 {
		fmt.Println("Sent nothing.")
		return
	}
	fmt.Printf("Sent %d packets %d bytes %[1]d events %[3]d bytes each in %.2f seconds.\n", before, before*uint64(*length), *length, (<-took).Seconds())
}

// endpoints lists a range in pkt-gen's order, in which the port varies fastest.
func endpoints(text string) (all []netip.AddrPort) {
	from, to, _ := strings.Cut(text, "-")
	first, last := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	for a := first.Addr(); a.Compare(last.Addr()) <= 0; a = a.Next() {
		for port := int(first.Port()); port <= int(last.Port()); port++ {
			all = append(all, netip.AddrPortFrom(a, uint16(port)))
		}
	}
	return all
}
