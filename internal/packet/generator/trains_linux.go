package generator

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/ethtool"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

const (
	trainFrames = frame.MaxTrain
	// trainBatch spreads a system call's cost over several trains.
	trainBatch = 8 * trainFrames
	trainBytes = 65000 // of data, so that the datagram's length fits its header
	// vnetLen is the size of struct virtio_net_hdr, which precedes each message.
	vnetLen = 10
)

// trainQueue sends long UDP datagrams that the card, or else the kernel, cuts
// into frames. Only the last steps of sending are then paid for each frame.
type trainQueue struct{ *packetQueue }

func openTrains(p *port.Port, longest int) (queue, error) {
	message := vnetLen + len(frame.Head{}) + min(trainFrames*longest, trainBytes)
	q, err := newPacketQueue(p, trainBatch, message, unix.PACKET_VNET_HDR)
	return trainQueue{q}, err
}

func (q trainQueue) put(w *frame.Writer, n int) uint64 {
	cut := w.Cut()
	for left := n; left > 0; {
		frames, b := min(left, trainFrames, trainBytes/cut.Data), q.slot()
		left -= frames
		b[0], b[1] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_UDP_L4
		if frames == 1 {
			b[1] = unix.VIRTIO_NET_HDR_GSO_NONE
		}
		const checksumAt = 6
		for i, field := range [...]int{cut.Headers, cut.Data, cut.Transport, checksumAt} {
			binary.NativeEndian.PutUint16(b[2+2*i:], uint16(field))
		}
		q.commit(vnetLen + w.Train(b[vnetLen:], frames))
	}
	return uint64(n * (cut.Headers + cut.Data + ether.FCS))
}

// cutTrainsEarly turns a virtual port's own segmentation off until Close. It
// would pass a train on whole, and the device would forward it as one packet.
func (g *Generator) cutTrainsEarly() error {
	if !virtual(g.port) {
		return nil
	}
	const feature = "tx-udp-segmentation"
	tool, err := ethtool.Open()
	if err != nil {
		return fmt.Errorf("opening ethtool: %w", err)
	}
	g.undo = append(g.undo, func() error { tool.Close(); return nil })
	features, err := tool.Features(g.port.Name)
	if err == nil && features[feature].Active {
		if err = tool.Change(g.port.Name, map[string]bool{feature: false}); err == nil {
			g.undo = append(g.undo, func() error {
				err := tool.Change(g.port.Name, map[string]bool{feature: true})
				if err != nil && !errors.Is(err, unix.ENODEV) {
					return fmt.Errorf("turning %s on again on %s: %w", feature, g.port.Name, err)
				}
				return nil
			})
		}
	}
	if err != nil {
		return fmt.Errorf("trains need %s off on %s: %w", feature, g.port.Name, err)
	}
	return nil
}
