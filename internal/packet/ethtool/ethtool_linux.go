package ethtool

import (
	"bytes"
	"math"
	"os"
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Tool acts in the network namespace in which it was opened.
type Tool struct{ fd int }

// Open returns a Tool for the calling thread's network namespace.
func Open() (*Tool, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("opening a socket for ethtool", err)
	}
	return &Tool{fd}, nil
}

// Close releases the tool.
func (t *Tool) Close() { unix.Close(t.fd) }

// call passes a structure of linux/ethtool.h, whose first word is the command.
func call[T any](t *Tool, port string, command uint32, request *T) error {
	ifreq := struct {
		_    structs.HostLayout
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte // the rest of the union
	}{data: unsafe.Pointer(request)}
	if len(port) >= len(ifreq.name) {
		return unix.ENODEV
	}
	copy(ifreq.name[:], port)
	*(*uint32)(ifreq.data) = command
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(t.fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&ifreq))); errno != 0 {
		return errno
	}
	return nil
}

// Driver returns the name of a port's driver.
func (t *Tool) Driver(port string) (string, error) {
	var info unix.EthtoolDrvinfo
	err := call(t, port, unix.ETHTOOL_GDRVINFO, &info)
	return unix.ByteSliceToString(info.Driver[:]), err
}

// Speed returns what a port's driver gives as its speed in bits a second, or 0.
func (t *Tool) Speed(port string) float64 {
	var settings struct {
		_    [3]uint32
		low  uint16
		_    [14]byte
		high uint16
		_    [14]byte
	}
	err := call(t, port, unix.ETHTOOL_GSET, &settings)
	megabits := uint32(settings.high)<<16 | uint32(settings.low)
	if err != nil || megabits == math.MaxUint32 || megabits == math.MaxUint16 {
		return 0
	}
	return float64(megabits) * 1e6
}

// The kernel's sets of names.
const (
	statNames    = 1
	featureNames = 4
)

// room is for a list of n entries. An older kernel writes as many as it has by
// then, whatever it was told, and more queues make more counters.
func room(n int) int { return 2*n + 256 }

func (t *Tool) names(port string, set uint32) ([]string, error) {
	info := struct {
		_     [2]uint32
		sets  uint64
		count uint32
	}{sets: 1 << set}
	if err := call(t, port, unix.ETHTOOL_GSSET_INFO, &info); err != nil || info.count == 0 {
		return nil, err
	}
	const header, width = 3, 32 // words, and bytes
	request := make([]uint32, header+room(int(info.count))*width/4)
	request[1], request[2] = set, info.count
	if err := call(t, port, unix.ETHTOOL_GSTRINGS, &request[0]); err != nil {
		return nil, err
	}
	text := unsafe.Slice((*byte)(unsafe.Pointer(&request[header])), 4*len(request[header:]))
	names := make([]string, min(int(request[2]), len(text)/width))
	for i := range names {
		name, _, _ := bytes.Cut(text[i*width:][:width], []byte{0})
		names[i] = string(bytes.TrimSpace(name)) // which some drivers pad
	}
	return names, nil
}

// Stats returns the driver's own counters. Many drivers keep none.
func (t *Tool) Stats(port string) (map[string]uint64, error) {
	names, err := t.names(port, statNames)
	if len(names) == 0 {
		return nil, err
	}
	request := make([]uint64, 1+room(len(names)))
	header := (*[2]uint32)(unsafe.Pointer(&request[0]))
	header[1] = uint32(len(names))
	if err := call(t, port, unix.ETHTOOL_GSTATS, header); err != nil {
		return nil, err
	}
	if int(header[1]) != len(names) { // the queues changed between the two calls
		return nil, unix.EAGAIN
	}
	stats := make(map[string]uint64, len(names))
	for i, name := range names {
		stats[name] = request[1+i]
	}
	return stats, nil
}
