package firewall

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/reach"
	"twice/internal/plan/rulefile"
	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

var (
	portNumber = regexp.MustCompile(`(?:ports?|port \{) (?:\d+, ?)*(\d+)`)
	prefixLen  = regexp.MustCompile(`\d/(\d+)`)
	negation   = regexp.MustCompile(`(!=? )`)
	anAddress  = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+(/\d+)?`)
	aNumber    = regexp.MustCompile(`\b\d+\b`)
	nat        = regexp.MustCompile(`(?i)masquerade|[sd]nat`)
)

// slip makes one of the kinds of mistake at a line, if it can.
func slip(random *rand.Rand, lines []string, at, kind int) bool {
	nudge := func(pattern *regexp.Regexp) bool {
		all := pattern.FindAllStringSubmatchIndex(lines[at], -1)
		if all == nil {
			return false
		}
		m, with := all[random.IntN(len(all))], ""
		if n, err := strconv.Atoi(lines[at][m[2]:m[3]]); err == nil {
			with = strconv.Itoa(n - 1 + 2*random.IntN(2))
		}
		lines[at] = lines[at][:m[2]] + with + lines[at][m[3]:]
		return true
	}
	switch kind {
	case 0, 1, 2:
		return nudge([]*regexp.Regexp{portNumber, prefixLen, negation}[kind])
	case 3:
		lines[at], lines[at+1] = lines[at+1], lines[at]
		return true
	}
	fits := kind == 4 || nat.MatchString(lines[at])
	lines[at] = ""
	return fits
}

// blindly reports whether random probes tell two files apart. They are made of the
// numbers in the text, and above all of those in the focus, with no model of the rules.
func blindly(b *testing.B, random *rand.Rand, paths [2]string, focus string) bool {
	var files [2]*rulefile.File
	for i, path := range paths {
		files[i] = must(rulefile.Read(path, filepath.Base))
	}
	ports := must(reach.Ports(files[0].Interfaces))
	var addresses [2][]netip.Addr
	var numbers [2][]int
	for i, text := range []string{focus, string(files[0].Text)} {
		addresses[i], numbers[i] = []netip.Addr{netip.MustParseAddr("11.0.0.7")}, []int{443}
		for _, word := range anAddress.FindAllString(text, -1) {
			if p, err := netip.ParsePrefix(word + map[bool]string{false: "/32"}[strings.Contains(word, "/")]); err == nil {
				for bit := range min(4, 33-p.Bits()) { // inside it, and in the networks beside it
					a := p.Addr().As4()
					if at := p.Bits() + bit - 2; at >= 0 && at < 32 {
						a[at/8] ^= 0x80 >> (at % 8)
					}
					addresses[i] = append(addresses[i], p.Addr(), p.Addr().Next(), netip.AddrFrom4(a))
				}
			}
		}
		addresses[i] = slices.DeleteFunc(addresses[i], func(a netip.Addr) bool { return !a.IsGlobalUnicast() || a.As4()[0] == 0 })
		for _, word := range aNumber.FindAllString(text, -1) {
			if n, _ := strconv.Atoi(word); n > 0 && n < 65536 {
				numbers[i] = append(numbers[i], n)
			}
		}
	}
	address := func() netip.Addr { pool := addresses[random.IntN(2)]; return pool[random.IntN(len(pool))] }
	number := func() uint16 { pool := numbers[random.IntN(2)]; return uint16(pool[random.IntN(len(pool))]) }
	var probes []probe.Packet
	for range 10_000 {
		probes = append(probes, probe.Packet{
			In: random.IntN(len(ports)), Out: random.IntN(len(ports)), Own: random.IntN(8) == 0, Src: address(), Dst: address(), MAC: reach.DefaultMAC,
			Protocol: []uint8{probe.TCP, probe.TCP, probe.UDP, probe.UDP, probe.ICMP, probe.SCTP}[random.IntN(6)], Type: 8, TTL: 64, Length: 52,
			Flags: []uint8{probe.SYN, probe.SYN, probe.ACK, uint8(random.IntN(64))}[random.IntN(4)], SrcPort: []uint16{40000, number()}[random.IntN(2)], DstPort: number(),
		}.Tidy())
	}
	fates := func(f *rulefile.File, probes []probe.Packet) (all []string) {
		lab := must(star.Open(b.Context(), f, 4, ports))
		defer lab.Close()
		for _, p := range probes {
			fate := ""
			for _, seen := range must(lab.Converse(p)) {
				if a := seen.Arrival; seen.Passed {
					fate += fmt.Sprint(a.Out, a.Src, a.Dst, a.DstPort)
				}
				fate += ";"
			}
			all = append(all, fate)
		}
		return all
	}
	before, after, checks := fates(files[0], probes), fates(files[1], probes), 0
	for i := 0; i < len(probes) && checks < 10; i++ {
		if before[i] != after[i] { // which a limit may have done, so ask again
			if checks++; !slices.Equal(fates(files[0], probes[i:i+1]), fates(files[1], probes[i:i+1])) {
				fmt.Printf("missed: %+v\n", probes[i])
				return true
			}
		}
	}
	return false
}

// BenchmarkSlips makes mistakes in the public rule sets. Where Twice finds no difference, blind probes look for one.
func BenchmarkSlips(b *testing.B) {
	const wanted = 210
	d, random := newDesk(b), rand.New(rand.NewPCG(15, 1))
	files := corpus(d)
	names, rules := slices.Sorted(maps.Keys(files)), map[string][]int{}
	for _, name := range names {
		s := desk.Output[*summary.Summary](d.Start("firewall", files[name], files[name], "--probe-only", "--json", "--fail-if-different").Exits(0))
		for _, r := range s.Rules {
			// A rule that only counts can't change what is forwarded.
			if r.File == files[name] && (name[:3] == "nft" || strings.Contains(r.Text, " -j ") || strings.Contains(r.Text, " -g ")) {
				rules[name] = append(rules[name], r.Line-1)
			}
		}
	}
	var found, missed, harmless [6]int
	total, tried := 0, map[string]bool{}
	for total < wanted {
		name, kind := names[random.IntN(len(names))], random.IntN(len(found))
		if len(rules[name]) == 0 {
			continue
		}
		text, at := d.Read(files[name]), rules[name][random.IntN(len(rules[name]))]
		lines := strings.Split(text, "\n")
		focus := lines[at] + "\n" + lines[at+1]
		if !slip(random, lines, at, kind) || kind == 3 && !slices.Contains(rules[name], at+1) || tried[strings.Join(lines, "\n")] {
			continue
		}
		tried[strings.Join(lines, "\n")] = true
		slipped := d.Write(files[name]+".slip", strings.Join(lines, "\n"))
		switch status := d.Start("firewall", files[name], slipped, "--probe-only", "--fail-if-different").Wait(); {
		case status == 3:
			found[kind]++
			total++
		case status == 2: // it doesn't load
		case status != 0:
			b.Errorf("%s:%d as %q gives the status %d", name, at+1, lines[at], status)
		case blindly(b, random, [2]string{d.Path(files[name]), slipped}, focus+lines[at]):
			fmt.Printf("in %s:%d, %q became %q\n", name, at+1, focus, lines[at])
			missed[kind]++
			total++
		default:
			harmless[kind]++
		}
	}
	b.Logf("by port, prefix, negation, swap, rule and NAT: found %v, missed %v, harmless %v", found, missed, harmless)
	share := 100.0
	for _, n := range missed {
		share -= 100 * float64(n) / wanted
	}
	if b.ReportMetric(share, "%found"); share < 95 {
		b.Errorf("found only %.1f%%", share)
	}
}
