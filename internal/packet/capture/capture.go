// Package capture reads the mix of a pcap or pcapng file: its sizes, protocols,
// ports and flows. It keeps none of the addresses and none of the data.
package capture

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"twice/internal/base/fault"
	"twice/internal/packet/frame"
)

// mostKept is how many packets stand for those of a protocol. It keeps any share to 0.4%.
const mostKept = 1 << 16

// Mix is what a capture holds.
type Mix struct {
	Path    string
	Packets int // in the file
	// LeftOut counts those that have no UDP or TCP header, and Cut those that were longer than a usual frame.
	LeftOut, Cut int
	UDP, TCP     Part
}

// Part is the frames of one protocol.
type Part struct {
	Frames int
	// Kept has a fair sample of them in a shuffled order, so that any stretch has the whole mix.
	Kept []Packet
}

// Packet is one frame, in the direction in which its conversation began.
type Packet struct {
	frame.Replayed
	Size int
}

// Read reads a capture, which may be gzipped. Its errors blame the input.
func Read(path string) (*Mix, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fault.Inputf("%w; check the path", err)
	}
	defer f.Close()
	next, err := open(f)
	if err != nil {
		return nil, fault.Inputf("%s is no pcap or pcapng file, or ends within its header; "+
			"save it as one, as 'tcpdump -w' and 'editcap -F pcapng' do", path)
	}
	g := gatherer{
		Mix:    Mix{Path: path},
		hosts:  map[[2]netip.Addr]uint32{},
		began:  map[conversation]bool{},
		random: rand.New(rand.NewPCG(1, 1)),
	}
	for {
		data, info, link, err := next.guarded()
		if err == io.EOF && info.CaptureLength == 0 {
			return g.finish()
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the file ends in the middle of it")
		}
		if err != nil {
			return nil, fault.Inputf("%s: packet %d: %w; capture it again, or keep the whole packets with 'tcpdump -r OLD -w NEW'",
				path, g.Packets+1, err)
		}
		g.add(decode(data, info, link))
	}
}

type reader func() ([]byte, gopacket.CaptureInfo, layers.LinkType, error)

// guarded survives the library's panic at a number of 2³¹ or more, which a 32-bit int makes negative.
func (next reader) guarded() (data []byte, info gopacket.CaptureInfo, link layers.LinkType, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its header is damaged (%v)", cause)
		}
	}()
	return next()
}

func open(f *os.File) (reader, error) {
	if r, err := pcapgo.NewReader(f); err == nil {
		return func() ([]byte, gopacket.CaptureInfo, layers.LinkType, error) {
			data, info, err := r.ZeroCopyReadPacketData()
			return data, info, r.LinkType(), err
		}, nil
	}
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	r, err := pcapgo.NewNgReader(f, pcapgo.NgReaderOptions{WantMixedLinkType: true})
	return func() (data []byte, info gopacket.CaptureInfo, link layers.LinkType, err error) {
		if data, info, err = r.ZeroCopyReadPacketData(); err == nil {
			link = info.AncillaryData[0].(layers.LinkType)
		}
		return data, info, link, err
	}, err
}

func (g *gatherer) finish() (*Mix, error) {
	if g.UDP.Frames+g.TCP.Frames == 0 {
		holds := "it has no packets"
		if g.Packets > 0 {
			holds = fmt.Sprintf("none of its %d packets shows a UDP or TCP header (the link is of type %s)", g.Packets, g.link)
		}
		return nil, fault.Inputf("%s: %s; capture IP traffic on an Ethernet port, with at least 96 bytes of each packet",
			g.Path, holds)
	}
	for _, kept := range [][]Packet{g.UDP.Kept, g.TCP.Kept} {
		g.random.Shuffle(len(kept), func(i, j int) { kept[i], kept[j] = kept[j], kept[i] })
	}
	return new(g.Mix), nil
}
