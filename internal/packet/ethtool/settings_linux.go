package ethtool

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Feature is the state of an offload.
type Feature struct{ Changeable, Active bool }

// Features returns a port's offloads by the kernel's names, such as "rx-gro".
func (t *Tool) Features(port string) (map[string]Feature, error) {
	names, err := t.names(port, featureNames)
	if err != nil {
		return nil, err
	}
	// Each 32 features have four words: available, requested, active and fixed.
	blocks := (len(names) + 31) / 32
	request := make([]uint32, 2+4*blocks)
	request[1] = uint32(blocks)
	if err := call(t, port, unix.ETHTOOL_GFEATURES, &request[0]); err != nil {
		return nil, err
	}
	features := map[string]Feature{}
	for i, name := range names {
		block, bit := request[2+i/32*4:], uint32(1)<<(i%32)
		features[name] = Feature{Changeable: block[0]&bit != 0, Active: block[2]&bit != 0}
	}
	return features, nil
}

// Change asks for offloads to be on or off. The kernel also accepts a wish that it can't grant.
func (t *Tool) Change(port string, wanted map[string]bool) error {
	names, err := t.names(port, featureNames)
	if err != nil {
		return err
	}
	// Each 32 features have two words: those to change, and their values.
	blocks := (len(names) + 31) / 32
	request := make([]uint32, 2+2*blocks)
	request[1] = uint32(blocks)
	for name, on := range wanted {
		i := slices.Index(names, name)
		if i < 0 {
			return fmt.Errorf("the kernel knows no offload %q", name)
		}
		block, bit := request[2+i/32*2:], uint32(1)<<(i%32)
		block[0] |= bit
		if on {
			block[1] |= bit
		}
	}
	return call(t, port, unix.ETHTOOL_SFEATURES, &request[0])
}

// Channels is how many queues a port has, and may have.
type Channels struct {
	_                                   uint32
	MaxRx, MaxTx, MaxOther, MaxCombined uint32
	Rx, Tx, Other, Combined             uint32
}

// Channels reads a port's queues.
func (t *Tool) Channels(port string) (c Channels, err error) {
	err = call(t, port, unix.ETHTOOL_GCHANNELS, &c)
	return c, err
}

// SetChannels sets them.
func (t *Tool) SetChannels(port string, c Channels) error {
	return call(t, port, unix.ETHTOOL_SCHANNELS, &c)
}

// HashTable returns the queues to which a port's hash leads.
func (t *Tool) HashTable(port string) ([]uint32, error) {
	var size [2]uint32
	if err := call(t, port, unix.ETHTOOL_GRXFHINDIR, &size); err != nil {
		return nil, err
	}
	request := append(size[:], make([]uint32, size[1])...)
	if err := call(t, port, unix.ETHTOOL_GRXFHINDIR, &request[0]); err != nil {
		return nil, err
	}
	return request[len(size):], nil
}

// SetRings sizes both rings. It spares a port that has that size the reset.
func (t *Tool) SetRings(port string, size uint32) error {
	var rings struct {
		_            [5]uint32
		rx, _, _, tx uint32
	}
	if err := call(t, port, unix.ETHTOOL_GRINGPARAM, &rings); err != nil {
		return err
	}
	if rings.rx == size && rings.tx == size {
		return nil
	}
	rings.rx, rings.tx = size, size
	return call(t, port, unix.ETHTOOL_SRINGPARAM, &rings)
}

// SetPause sets flow control both ways. It first tries without negotiation, as some
// drivers otherwise succeed and change nothing. Others refuse that on a negotiated link.
func (t *Tool) SetPause(port string, on bool) error {
	const negotiate = 1
	request := [4]uint32{2: flag(on), 3: flag(on)}
	err := call(t, port, unix.ETHTOOL_SPAUSEPARAM, &request)
	if err == unix.EOPNOTSUPP {
		request[negotiate] = 1
		err = call(t, port, unix.ETHTOOL_SPAUSEPARAM, &request)
	}
	return err
}

// SetModeration has receive interrupts wait as the driver sees fit, or else so many microseconds.
func (t *Tool) SetModeration(port string, adaptive bool, microseconds uint32) error {
	const rxMicroseconds, adaptiveRx = 1, 10
	var words [23]uint32
	if err := call(t, port, unix.ETHTOOL_GCOALESCE, &words); err != nil {
		return err
	}
	words[adaptiveRx] = flag(adaptive)
	if !adaptive {
		words[rxMicroseconds] = microseconds
	}
	return call(t, port, unix.ETHTOOL_SCOALESCE, &words)
}

func flag(on bool) uint32 {
	if on {
		return 1
	}
	return 0
}
