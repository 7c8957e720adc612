package probe

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"

	"twice/internal/results/profile"
)

// names has the kernel function of each address that has one.
type names map[uint64]string

// longestFunction keeps code without a symbol from taking a distant one's name.
const longestFunction = 256 << 10

// readKallsyms passes over the symbols once, in any order, and keeps only those
// that are nearest below an address.
func readKallsyms(r io.Reader, addresses []uint64) (names, error) {
	addresses = slices.Compact(slices.Sorted(slices.Values(addresses)))
	type symbol struct {
		start uint64
		name  []byte
	}
	nearest := make([]symbol, len(addresses)) // of those above the address before
	visible := false
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 1<<16), 1<<20)
	for lines.Scan() {
		// "ffffffffc0a01000 t nft_do_chain\t[nf_tables]"
		number, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		start, err := strconv.ParseUint(string(number), 16, 64)
		if err != nil || start == 0 || len(rest) < 3 || !bytes.ContainsAny(rest[:1], "tTwW") {
			continue
		}
		visible = true
		if i, _ := slices.BinarySearch(addresses, start); i < len(addresses) && start >= nearest[i].start {
			name, _, _ := bytes.Cut(rest[2:], []byte("\t"))
			nearest[i] = symbol{start, append(nearest[i].name[:0], name...)}
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if !visible {
		return nil, errors.New("/proc/kallsyms hides its addresses; run as root, with kernel.kptr_restrict at 0 or 1")
	}
	found := names{}
	var start uint64
	var name string
	for i, address := range addresses {
		if nearest[i].start != 0 {
			start, name = nearest[i].start, profile.Canonical(string(nearest[i].name))
		}
		if name != "" && name != "_etext" && name != "_einittext" && address-start < longestFunction {
			found[address] = name
		}
	}
	return found, nil
}
