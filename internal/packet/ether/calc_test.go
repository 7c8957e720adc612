package ether

import (
	"math"
	"net/netip"
	"slices"
	"testing"

	"twice/internal/testenv/fuzz"
)

func TestToeplitzVectors(t *testing.T) {
	key, _ := ParseRSSKey(MicrosoftKey)
	for _, v := range []struct {
		src, dst         string
		addresses, ports uint32
	}{
		{"66.9.149.187:2794", "161.142.100.80:1766", 0x323e8fc2, 0x51ccc178},
		{"199.92.111.2:14230", "65.69.140.83:4739", 0xd718262a, 0xc626b0ea},
		{"24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0a5de, 0x5c2b394a},
		{"38.27.205.30:48228", "209.142.163.6:2217", 0x82989176, 0xafc7327f},
		{"153.39.163.191:44251", "202.188.127.2:1303", 0x5d1809c5, 0x10e828a2},
		{"[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc18cd5, 0x40207d3d},
		{"[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c461c, 0xdde51bbf},
		{"[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251", "[fe80::200:f8ff:fe21:67cf]:38024", 0x4b61e985, 0x02d1feef},
	} {
		src, dst := netip.MustParseAddrPort(v.src), netip.MustParseAddrPort(v.dst)
		if a, p := key.Hash(src, dst, false), key.Hash(src, dst, true); a != v.addresses || p != v.ports {
			t.Errorf("%s: %08x, %08x", v.src, a, p)
		}
	}
}

func TestSpreadAgreesWithHashingEachFlow(t *testing.T) {
	key, _ := ParseRSSKey(MicrosoftKey)
	for _, pair := range [][2]string{{"198.18.0.0/28", "198.19.0.250-198.19.1.4"}, {"2001:2::/124", "2001:2:0:8000::1-2001:2:0:8000::b"}} {
		src, dst := Endpoints{FirstPort: 65533, LastPort: 65535}, Endpoints{FirstPort: 53, LastPort: 53}
		src.First, src.Last, _ = ParseAddresses(pair[0])
		dst.First, dst.Last, _ = ParseAddresses(pair[1])
		want, flows := make([]int, 6), 0
		for s := range src.each {
			for d := range dst.each {
				want[key.Hash(s, d, true)&63%6]++
				flows++
			}
		}
		if got, err := key.Spread(src, dst, true, 64, 6); err != nil || !slices.Equal(got, want) || flows != 16*3*11 {
			t.Errorf("%v, %v; want %v of %d", got, err, want, flows)
		}
	}
}

func TestGoodputAndIMIX(t *testing.T) {
	for _, c := range [][2]float64{
		{Stack{}.Goodput(LineRate(10e9, 64), 64) / 1e9, 2.14},
		{Stack{TCP: true}.Goodput(LineRate(10e9, 64), 64) / 1e9, 0.71},
		{Stack{TCP: true}.Goodput(LineRate(10e9, 1518), 1518) / 1e9, 9.49},
		{float64(Stack{IPv6: true, Tags: 1}.Overhead()), 70},
		{IMIX().IPMean(), 340.33},
	} {
		if math.Abs(c[0]-c[1]) > 0.005 {
			t.Errorf("got %g, want %g", c[0], c[1])
		}
	}
}

func TestStateTablesForFiveMillionFlows(t *testing.T) {
	s := SizeStateTables(5e6)
	if s.PF.States != 10e6 || s.PF.HashSize != 33554432 || s.PF.HashBytes != 2560<<20 || s.IPFW.Max != 5e6 || s.IPFW.Buckets != 65536 {
		t.Errorf("%+v", s)
	}
}

func FuzzAddressesAndKeys(f *testing.F) {
	fuzz.Add(f, "198.18.0.0/15", MicrosoftKey)
	fuzz.Add(f, "::1-::2", "6d:5a")
	f.Fuzz(func(t *testing.T, addresses, text string) {
		first, last, err := ParseAddresses(addresses)
		if err == nil && (last.Less(first) || !first.IsValid()) {
			t.Fatal(first, last)
		}
		if key, bad := ParseRSSKey(text); bad == nil && err == nil {
			key.Hash(netip.AddrPortFrom(first, 1), netip.AddrPortFrom(last, 2), true)
		}
	})
}
