package local

import (
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/packet/port"
)

// discardIPv4 drops what arrives on a port once packet sockets have seen it.
//
// A kernel with no route for a packet makes one for it alone, and frees that later in ksoftirqd.
// Behind a sink without BPF that takes a tenth of the core, and would count as other work.
// The filter is classic BPF, which needs no root, and which the netlink package can't load.
func (n *Namespace) discardIPv4(name string) error {
	link, err := n.Links.LinkByName(name)
	if err != nil {
		return err
	}
	index := link.Attrs().Index
	hook := netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}
	if err := n.Links.QdiscAdd(&netlink.GenericQdisc{QdiscType: "clsact", QdiscAttrs: hook}); err != nil {
		return err
	}
	// One struct sock_filter: its code, two jumps, and its value.
	drop := append(nl.Uint16Attr(unix.BPF_RET|unix.BPF_K), 0, 0)
	drop = append(drop, nl.Uint32Attr(uint32(netlink.TC_ACT_SHOT))...)
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_BPF_OPS_LEN, nl.Uint16Attr(1))
	options.AddRtAttr(nl.TCA_BPF_OPS, drop)
	options.AddRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT))

	const last = 0xffff // among the port's filters
	request := nl.NewNetlinkRequest(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{
		Ifindex: int32(index), Parent: netlink.HANDLE_MIN_INGRESS,
		Info: netlink.MakeHandle(last, port.Wire(unix.ETH_P_IP)),
	})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")))
	request.AddData(options)
	return Inside(n.Pid, func() error {
		_, err := request.Execute(unix.NETLINK_ROUTE, 0)
		return err
	})
}
