package probe

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"twice/internal/testenv/fuzz"
)

const kallsymsText = `ffffffffc0001000 t nft_do_chain	[nf_tables]
ffffffff81000000 T _stext
ffffffff81000100 t ip_rcv_core.isra.0
ffffffff81000180 d some_data
ffffffff81000200 T ip_rcv
ffffffff81000300 T _etext
ffffffffc0002000 t bpf_prog_0123456789abcdef_twice_sink	[bpf]
`

func TestKallsyms(t *testing.T) {
	want := names{
		0xffffffff81000100: "ip_rcv_core", 0xffffffff810001ff: "ip_rcv_core", 0xffffffff81000200: "ip_rcv",
		0xffffffffc0001010: "nft_do_chain", 0xffffffffc0002010: "bpf_prog_twice_sink",
	}
	addresses := []uint64{0x1000, 0xffffffff81000310, 0xffffffffd0000000} // in no function
	for address := range want {
		addresses = append(addresses, address, address)
	}
	got, err := readKallsyms(strings.NewReader(kallsymsText), addresses)
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(err, diff)
	}
	if _, err := readKallsyms(strings.NewReader("0000000000000000 T _stext\n"), addresses); err == nil || !strings.Contains(err.Error(), "kptr_restrict") {
		t.Errorf("hidden addresses gave %v", err)
	}
}

func FuzzKallsyms(f *testing.F) {
	fuzz.Add(f, kallsymsText, uint64(0xffffffff81000110))
	f.Fuzz(func(t *testing.T, text string, address uint64) {
		found, _ := readKallsyms(strings.NewReader(text), []uint64{address})
		if name, ok := found[address]; len(found) > 1 || len(found) == 1 && (!ok || name == "") {
			t.Fatalf("asked for %#x and got %v", address, found)
		}
	})
}

func TestCyclePeriod(t *testing.T) {
	gaps := func(each func(i int) int) (list []time.Duration) {
		for i := range 100 {
			list = append(list, time.Duration(each(i)))
		}
		return list
	}
	for name, c := range map[string]struct {
		gaps []time.Duration
		want float64
	}{
		"busy, and slower than one core alone": {gaps(func(int) int { return 300_000 }), 300_000},
		"halting now and then":                 {gaps(func(i int) int { return 250_000 + 1000*i }), 250_000},
		"halting evenly at a low rate":         {gaps(func(int) int { return 2_000_000 }), 250_000},
		"too few samples":                      {nil, 250_000},
	} {
		if got := cyclePeriod(1_000_000, 4e9, c.gaps); got != c.want {
			t.Errorf("%s: got %g ns, want %g", name, got, c.want)
		}
	}
}
