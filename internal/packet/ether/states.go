package ether

import "math/bits"

// StateTables is the sizes that let each firewall hold so many flows. The hash
// tables keep the proportions of FreeBSD's long-standing defaults.
type StateTables struct {
	Flows int64 `json:"flows"`
	PF    struct {
		States    int64 `json:"states"`
		HashSize  int64 `json:"states_hashsize"`
		HashBytes int64 `json:"hash_bytes"`
	} `json:"pf"`
	IPFW struct {
		Max     int64 `json:"dyn_max"`
		Buckets int64 `json:"dyn_buckets"`
	} `json:"ipfw"`
	Conntrack struct {
		Max     int64 `json:"nf_conntrack_max"`
		Buckets int64 `json:"nf_conntrack_buckets"`
	} `json:"conntrack"`
}

// SizeStateTables sizes the tables for a number of forwarded flows.
func SizeStateTables(flows int64) StateTables {
	const (
		pfRow          = 80 // bytes of the hash tables for each row, on amd64
		ipfwMaxBuckets = 65536
	)
	t := StateTables{Flows: flows}
	t.PF.States = 2 * flows // one on the way in, one on the way out
	t.PF.HashSize = PowerOfTwo(3 * t.PF.States)
	t.PF.HashBytes = pfRow * t.PF.HashSize
	t.IPFW.Max = flows
	t.IPFW.Buckets = min(max(PowerOfTwo((flows+63)/64), 256), ipfwMaxBuckets)
	t.Conntrack.Max = flows
	t.Conntrack.Buckets = PowerOfTwo(flows)
	return t
}

// PowerOfTwo returns the least one that is n or more, as hash tables are sized.
func PowerOfTwo[N int | int64](n N) N { return 1 << bits.Len64(uint64(max(n, 1)-1)) }
