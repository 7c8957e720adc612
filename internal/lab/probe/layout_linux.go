package probe

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// layout is where this kernel keeps the fields that the programs read.
type layout struct {
	skbDev, skbIif, devName, devNet, netInode int32
	// pointer is the kernel's size of one, which a 32-bit agent need not share.
	pointer int32
}

// readKernelTypes also returns the names of the drop reasons, or nil on a
// kernel that has none. Their numbers change from release to release.
func readKernelTypes() (l layout, reasons map[uint32]string, err error) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		return l, nil, fmt.Errorf("the kernel does not describe its types: %w", err)
	}
	for field, into := range map[string]*int32{
		"sk_buff.dev": &l.skbDev, "sk_buff.skb_iif": &l.skbIif,
		"net_device.name": &l.devName, "net_device.nd_net.net": &l.devNet, "net.ns.inum": &l.netInode,
		"list_head.prev": &l.pointer, // it follows one pointer
	} {
		path := strings.Split(field, ".")
		types, _ := spec.AnyTypesByName(path[0]) // none is reported below
		found := false
		for i := 0; i < len(types) && !found; i++ {
			*into, found = offsetOf(types[i], path[1:])
		}
		if !found {
			return l, nil, fmt.Errorf("this kernel has no field %s", field)
		}
	}
	var enum *btf.Enum
	if spec.TypeByName("skb_drop_reason", &enum) == nil {
		reasons = map[uint32]string{}
		for _, v := range enum.Values {
			reasons[uint32(v.Value)] = strings.TrimPrefix(v.Name, "SKB_DROP_REASON_")
		}
	}
	return l, reasons, nil
}

// offsetOf follows field names, through unnamed unions and structs too.
func offsetOf(t btf.Type, path []string) (int32, bool) {
	if len(path) == 0 {
		return 0, true
	}
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		rest := path
		if m.Name == path[0] {
			rest = path[1:]
		} else if m.Name != "" {
			continue
		}
		if offset, ok := offsetOf(m.Type, rest); ok {
			return int32(m.Offset.Bytes()) + offset, true
		}
	}
	return 0, false
}
