package star

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/packet/probe"
)

// tracker keeps the lab's table of connections empty, so that each probe meets the rules as the first.
type tracker struct {
	count   *os.File // nil on a kernel without a tracker
	sockets map[int]*nl.SocketHandle
}

func (t *tracker) open() (err error) {
	t.count, err = os.Open("/proc/sys/net/netfilter/nf_conntrack_count")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err == nil {
		t.sockets = map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: {Socket: socket}}
	}
	return err
}

func (t *tracker) close() {
	t.count.Close()
	for _, s := range t.sockets {
		s.Close()
	}
}

func (t *tracker) empty() bool {
	var digit [1]byte
	n, _ := t.count.ReadAt(digit[:], 0)
	return n == 0 || digit[0] == '0'
}

// forget removes a probe's connection. Emptying the table is the last resort,
// as that searches the whole machine's.
func (t *tracker) forget(p probe.Packet) error {
	if t.empty() {
		return nil
	}
	family := uint8(unix.AF_INET6)
	if p.Src.Is4() {
		family = unix.AF_INET
	}
	if t.remove(family, tupleOf(p)) == nil && t.empty() {
		return nil
	}
	return os.NewSyscallError("emptying the lab's table of connections", t.remove(unix.AF_UNSPEC))
}

func (t *tracker) remove(family uint8, attributes ...*nl.RtAttr) error {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
	request.Sockets = t.sockets
	request.AddData(&nl.Nfgenmsg{NfgenFamily: family})
	for _, a := range attributes {
		request.AddData(a)
	}
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	return err
}

// tupleOf follows linux/netfilter/nfnetlink_conntrack.h.
func tupleOf(p probe.Packet) *nl.RtAttr {
	const icmpID, icmpv6ID = 4, 7
	src, id := nl.CTA_IP_V4_SRC, icmpID
	if p.Src.Is6() {
		src, id = nl.CTA_IP_V6_SRC, icmpv6ID
	}
	short := func(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }
	tuple := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, nil)
	addresses := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil)
	addresses.AddRtAttr(src, p.Src.AsSlice())
	addresses.AddRtAttr(src+1, p.Dst.AsSlice())
	rest := tuple.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	rest.AddRtAttr(nl.CTA_PROTO_NUM, []byte{p.Protocol})
	if p.IsICMP() {
		rest.AddRtAttr(id, short(probe.EchoID))
		rest.AddRtAttr(id+1, []byte{p.Type})
		rest.AddRtAttr(id+2, []byte{p.Code})
	} else {
		rest.AddRtAttr(nl.CTA_PROTO_SRC_PORT, short(p.SrcPort))
		rest.AddRtAttr(nl.CTA_PROTO_DST_PORT, short(p.DstPort))
	}
	return tuple
}
