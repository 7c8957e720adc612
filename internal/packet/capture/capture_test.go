package capture

import (
	"bytes"
	"compress/gzip"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"twice/internal/base/fault"
	"twice/internal/packet/frame"
	"twice/internal/testenv/pcaps"
)

func read(t *testing.T, data []byte) (*Mix, error) {
	path := filepath.Join(t.TempDir(), "office.pcap")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func office(t *testing.T) [][]byte {
	icmp := pcaps.Frame(t, false, "10.1.1.1:1", "10.2.2.2:2", 100)
	icmp[14+9] = 1
	return [][]byte{
		pcaps.Frame(t, true, "10.1.1.1:50000", "10.2.2.2:443", 74),
		pcaps.Frame(t, true, "10.2.2.2:443", "10.1.1.1:50000", 1518),
		pcaps.Frame(t, true, "10.2.2.2:443", "10.1.1.1:50000", 58+2*1460+100), // as GRO joins them
		pcaps.Frame(t, false, "[fd00::1]:5353", "[fd00::2]:53", 120),
		icmp,
	}
}

func tally(p Part) map[Packet]int {
	counts := map[Packet]int{}
	for _, packet := range p.Kept {
		counts[packet]++
	}
	return counts
}

func TestEveryWayOfSavingGivesTheSameMix(t *testing.T) {
	web, names := frame.Replayed{SrcPort: 50000, DstPort: 443}, frame.Replayed{Hosts: 1, SrcPort: 5353, DstPort: 53}
	for link, header := range map[layers.LinkType]func(b []byte) []byte{
		layers.LinkTypeEthernet: func(b []byte) []byte { return slices.Concat(b[:12], []byte{0x81, 0, 0, 7}, b[12:]) },
		layers.LinkTypeRaw:      func(b []byte) []byte { return b[14:] },
		layers.LinkTypeLinuxSLL: func(b []byte) []byte { return slices.Concat([]byte{0, 0, 0, 1, 0, 6}, make([]byte, 8), b[12:]) },
	} {
		frames := office(t)
		for i := range frames {
			frames[i] = header(frames[i])
		}
		for _, ng := range []bool{false, true} {
			for _, snap := range []int{68, 65535} {
				plain := pcaps.File(t, ng, link, snap, frames...)
				var packed bytes.Buffer
				w := gzip.NewWriter(&packed)
				w.Write(plain)
				w.Close()
				for _, data := range [][]byte{plain, packed.Bytes()} {
					m, err := read(t, data)
					if err != nil || m.Packets != 5 || m.LeftOut != 1 || m.Cut != 1 ||
						!maps.Equal(tally(m.TCP), map[Packet]int{{web, 74}: 1, {web, 1518}: 3, {web, 158}: 1}) || !maps.Equal(tally(m.UDP), map[Packet]int{{names, 120}: 1}) {
						t.Errorf("%v, pcapng %v, snap %d: %+v, %v", link, ng, snap, m, err)
					}
				}
			}
		}
	}
}

func TestASampleStandsForALongCapture(t *testing.T) {
	const packets, small = 3 * mostKept, 0.3
	a, b := pcaps.Frame(t, false, "10.0.0.1:1", "10.0.0.2:2", 64), pcaps.Frame(t, false, "10.0.0.1:1", "10.0.0.2:2", 200)
	frames := slices.Repeat([][]byte{b}, packets)
	for i := range int(math.Round(small * packets)) {
		frames[i] = a
	}
	m, err := read(t, pcaps.File(t, false, layers.LinkTypeEthernet, 64, frames...))
	if err != nil || m.UDP.Frames != packets || len(m.UDP.Kept) != mostKept {
		t.Fatal(err)
	}
	for _, n := range []int{10_000, mostKept} {
		if got := tally(Part{Kept: m.UDP.Kept[:n]})[Packet{frame.Replayed{SrcPort: 1, DstPort: 2}, 64}]; math.Abs(float64(got)/float64(n)-small) > 0.01 {
			t.Errorf("%d of the first %d are small", got, n)
		}
	}
}

func TestACutFileIsNeverTakenForAWholeOne(t *testing.T) {
	frames := office(t)
	for _, ng := range []bool{false, true} {
		whole, ends := pcaps.File(t, ng, layers.LinkTypeEthernet, 80, frames...), map[int]bool{}
		for n := range frames {
			ends[len(pcaps.File(t, ng, layers.LinkTypeEthernet, 80, frames[:n+1]...))] = true
		}
		for n := range len(whole) {
			if _, err := read(t, whole[:n]); (err == nil) != ends[n] || err != nil && (fault.Of(err) != fault.Input || !strings.Contains(err.Error(), "office.pcap")) {
				t.Errorf("pcapng %v, cut at %d: %v", ng, n, err)
			}
		}
	}
}

func TestDamageGivesAMixOrAnError(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for i := range 2000 {
		data := pcaps.File(t, i%2 == 0, layers.LinkTypeEthernet, 96, office(t)...)
		for range 3 {
			data[random.IntN(len(data))] = byte(random.Uint32())
		}
		m, err := read(t, data)
		if err != nil {
			if fault.Of(err) != fault.Input {
				t.Fatalf("%x: %v", data, err)
			}
			continue
		}
		if slices.ContainsFunc(append(m.TCP.Kept, m.UDP.Kept...), func(p Packet) bool { return p.Size < 64 || p.Size > 1518 }) {
			t.Fatalf("%x: %+v", data, m)
		}
	}
}
