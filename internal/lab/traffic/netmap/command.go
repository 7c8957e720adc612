// Package netmap writes command lines for netmap's pkt-gen, and follows its
// output. It starts nothing.
package netmap

import (
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/fault"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
)

// Program is the name under which pkt-gen must be in a host's PATH.
const Program = "pkt-gen"

// Counting is how pkt-gen goes through ranges. Of an IPv6 address it varies only 16 bits.
func Counting(ip int) frame.Counting {
	if ip == 6 {
		return frame.Counting{Addresses: 1<<16 - 1}
	}
	return frame.Counting{}
}

// SumsHold reports whether pkt-gen keeps the UDP checksum right over a grid. It
// leaves it stale when a port wraps, and never has it right in IPv6.
func SumsHold(ip int, g frame.Grid) bool {
	return ip == 4 && g.SrcPort.Count*g.DstPort.Count == 1
}

// Port is where pkt-gen runs.
type Port struct {
	Name string
	CPUs []int // in a row
	// Wait is for the link, which a card loses whenever netmap takes it. It
	// counts in whole seconds.
	Wait time.Duration
}

func (p Port) command(role string, threads int) []string {
	// The prefix keeps a port named tap0 or vale0 from choosing another mode.
	words := []string{Program, "-i", "netmap:" + p.Name, "-f", role, "-N",
		"-T", fmt.Sprint(tally.Period.Milliseconds()), "-w", fmt.Sprint(int(p.Wait.Seconds())), "-p", fmt.Sprint(threads)}
	if len(p.CPUs) > 0 { // without -c 0, every thread is pinned to CPU 0
		words = append(words, "-c", "0", "-a", fmt.Sprint(p.CPUs[0]))
	}
	return words
}

// Receive returns the command that counts until it is ended. It has one thread:
// several would read one queue each, and leave any further queues unread.
func (p Port) Receive() []string { return p.command("rx", 1) }

// Send returns the command for an order. At generator.Max it sends until SIGINT.
func (p Port) Send(s frame.Stream, g frame.Grid, o tally.Order) []string {
	// Rates are whole numbers for each thread, and each thread starts at the first flow.
	const worthThreads = 100_000
	threads := max(1, len(p.CPUs))
	if o.Count > 0 || o.Rate != generator.Max && o.Rate < worthThreads {
		threads = 1
	}
	words := append(p.command("tx", threads), fmt.Sprint("-", s.IP()), "-l", fmt.Sprint(s.Sizes[0]-ether.FCS),
		"-S", s.SrcMAC.String(), "-D", s.DstMAC.String(), "-s", ends(s.Src, g.Src, g.SrcPort), "-d", ends(s.Dst, g.Dst, g.DstPort))
	if o.Rate != generator.Max {
		words = append(words, "-R", fmt.Sprint(int64(min(math.Ceil(o.Rate/float64(threads)), math.MaxInt32))))
	}
	if n, each := o.Frames(), uint64(threads); n > 0 { // a thread whose share came to 0 would never stop
		words = append(words, "-n", fmt.Sprint((n+each-1)/each*each))
	}
	return words
}

func ends(p netip.Prefix, addresses, ports frame.Range) string {
	return netip.AddrPortFrom(frame.Address(p, addresses.First), uint16(ports.First)).String() + "-" +
		netip.AddrPortFrom(frame.Address(p, addresses.Last()), uint16(ports.Last())).String()
}

// ParseArgs reads traffic.args. It lets through only the options that leave the
// frames, their pace and the output as Twice ordered them.
func ParseArgs(args string) (words []string, err error) {
	const allowed = "-b BURST, -w SECONDS, -C RINGS, -H BYTES, -F FRAGMENTS, -M BYTES and -v"
	instead := map[byte]string{
		'l': "traffic.size", 'R': "traffic.rate", 'n': "measure.duration", '4': "traffic.ip", '6': "traffic.ip",
		's': "traffic.src", 'd': "traffic.dst", 'z': "traffic.src and traffic.flows", 'Z': "traffic.dst and traffic.flows",
		'i': "port in the lab file", 'D': "the device's mac in the lab file",
		'p': "cpus in the lab file", 'a': "cpus in the lab file", 'c': "cpus in the lab file",
	}
	for rest := strings.Fields(args); len(rest) > 0; {
		word := rest[0]
		rest = rest[1:]
		switch {
		case word == "-v":
			words = append(words, word)
			continue
		case len(word) >= 2 && word[0] == '-' && instead[word[1]] != "":
			return nil, fault.Inputf("Twice keeps pkt-gen's %s to itself; use %s", word[:2], instead[word[1]])
		case len(word) < 2 || word[0] != '-' || !strings.Contains("bwCHFM", word[1:2]):
			return nil, fault.Inputf("Twice can't pass %q to pkt-gen; it passes %s", word, allowed)
		}
		value := word[2:]
		if value == "" && len(rest) > 0 {
			value, rest = rest[0], rest[1:]
		}
		for number := range strings.SplitSeq(value, ",") {
			if n, err := strconv.ParseUint(number, 10, 16); err != nil || word[1] == 'w' && n > MaxWait {
				return nil, fault.Inputf("pkt-gen's %s needs a whole number (at most %d for -w), not %q",
					word[:2], MaxWait, value)
			}
		}
		words = append(words, word[:2], value)
	}
	return words, nil
}

// MaxWait is the most seconds that -w may ask for.
const MaxWait = 60
