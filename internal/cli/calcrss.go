package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"twice/internal/packet/ether"
)

// calcCard is the flags that describe a card's receive-side scaling.
type calcCard struct {
	key             string
	queues, entries int
}

func newCalcCard(cmd *cobra.Command, queues int) *calcCard {
	c, f := new(calcCard), cmd.Flags()
	f.StringVar(&c.key, "key", "", "the card's `KEY`, from 'ethtool -x' (default: Microsoft's; Linux picks a random one)")
	f.IntVar(&c.queues, "queues", queues, "the number of receive queues")
	f.IntVar(&c.entries, "table", 128, "the `ENTRIES` of the indirection table")
	return c
}

func (c *calcCard) check(fewestQueues int, src, dst netip.Addr) (ether.RSSKey, error) {
	switch {
	case c.entries < 1 || c.entries > 1<<16 || c.entries&(c.entries-1) != 0:
		return nil, fmt.Errorf("--table %d: give a power of two up to 65536, as in 128", c.entries)
	case c.queues < fewestQueues || c.queues > c.entries:
		return nil, fmt.Errorf("--queues %d: give 1 to %d, the entries of the table (--table)", c.queues, c.entries)
	case src.Is4() != dst.Is4():
		return nil, errors.New("one end is IPv4 and the other IPv6; give both in one family")
	}
	return ether.ParseRSSKey(cmp.Or(c.key, ether.MicrosoftKey))
}

func calcHash() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "hash SOURCE[:PORT] DESTINATION[:PORT]",
		Aliases: []string{"toeplitz", "rss"},
		Short:   "The Toeplitz hash of a flow, and its queue",
		Example: "  twice calc hash 66.9.149.187:2794 161.142.100.80:1766 --queues 8\n  twice calc hash '[2001:2::1]:2000' '[2001:2:0:8000::1]:53'",
		Args:    cobra.ExactArgs(2),
	}
	card := newCalcCard(cmd, 0)
	cmd.RunE = calculation(func(w io.Writer, args []string) (any, error) {
		var ends [2]netip.AddrPort
		withPort := 0
		for i, arg := range args {
			var err error
			if addr, e := netip.ParseAddr(arg); e == nil {
				ends[i] = netip.AddrPortFrom(addr, 0)
			} else if ends[i], err = netip.ParseAddrPort(arg); err == nil {
				withPort++
			} else {
				return nil, fmt.Errorf("%q is no address; write it like 198.18.0.1, 198.18.0.1:2000 or [2001:2::1]:2000", arg)
			}
		}
		if withPort == 1 {
			return nil, errors.New("only one end has a port; give both ports, or neither")
		}
		key, err := card.check(0, ends[0].Addr(), ends[1].Addr())
		if err != nil {
			return nil, err
		}
		type hashed struct {
			Hash  string `json:"hash"`
			Queue *int   `json:"queue,omitempty"`
		}
		out := map[string]hashed{}
		for i, name := range []string{"addresses", "with_ports"}[:1+withPort/2] {
			hash := key.Hash(ends[0], ends[1], i == 1)
			h := hashed{Hash: fmt.Sprintf("0x%08x", hash)}
			fmt.Fprintf(w, "%s\t%s", strings.ReplaceAll(name, "_", " "), h.Hash)
			if card.queues > 0 {
				h.Queue = new(ether.Queue(hash, card.entries, card.queues))
				fmt.Fprintf(w, "\tqueue %d", *h.Queue)
			}
			fmt.Fprintln(w)
			out[name] = h
		}
		return out, nil
	})
	return cmd
}

func calcSpread() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "spread",
		Short: "How a set of flows falls on a card's queues",
		Long: `Hash every combination of the addresses and ports, and count the flows on each
queue. The busiest queue loses packets first, so it sets the lossless capacity.`,
		Example: "  twice calc spread --queues 6\n  twice calc spread --src 198.18.0.1 --dst 198.19.0.1 --src-port 2000-2099 --addresses-only",
		Args:    cobra.NoArgs,
	}
	card, f := newCalcCard(cmd, 8), cmd.Flags()
	addresses := [2]*string{
		f.String("src", "198.18.0.1-198.18.0.20", "source `ADDRESSES`: one, a prefix or a range"),
		f.String("dst", "198.19.0.1-198.19.0.100", "destination `ADDRESSES`"),
	}
	ports := [2]*string{f.String("src-port", "2000", "source `PORTS`: one or a range"), f.String("dst-port", "2000", "destination `PORTS`")}
	noPorts := f.Bool("addresses-only", false, "leave the ports out of the hash, as some cards do for UDP")
	cmd.RunE = calculation(func(w io.Writer, _ []string) (any, error) {
		var ends [2]ether.Endpoints
		for i := range ends {
			var err error
			if ends[i], err = calcEndpoints(*addresses[i], *ports[i]); err != nil {
				return nil, err
			}
		}
		key, err := card.check(1, ends[0].First, ends[1].First)
		if err != nil {
			return nil, err
		}
		counts, err := key.Spread(ends[0], ends[1], !*noPorts, card.entries, card.queues)
		if err != nil {
			return nil, err
		}
		flows, most := 0, slices.Max(counts)
		for _, n := range counts {
			flows += n
		}
		fmt.Fprintln(w, "queue\tflows\tshare")
		for q, n := range counts {
			bar := strings.Repeat("#", (30*n+most-1)/most)
			fmt.Fprintln(w, strings.TrimSpace(fmt.Sprintf("%d\t%s\t%4.1f%% %s", q, calcWhole(float64(n)), 100*float64(n)/float64(flows), bar)))
		}
		capacity := 100 * float64(flows) / float64(most*card.queues)
		fmt.Fprintf(w, "\nWith %s flows, the lossless capacity is %.1f%% of an even spread's.\n", calcWhole(float64(flows)), capacity)
		return map[string]any{"flows": flows, "queues": counts, "capacity_percent": capacity}, nil
	})
	return cmd
}

func calcEndpoints(addresses, ports string) (e ether.Endpoints, err error) {
	if e.First, e.Last, err = ether.ParseAddresses(addresses); err != nil {
		return e, err
	}
	from, to, isRange := strings.Cut(ports, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 16)
	last, err2 := strconv.ParseUint(to, 10, 16)
	if err1 != nil || err2 != nil || first > last {
		return e, fmt.Errorf("%q is no port or range of ports; write it like 2000 or 2000-2099", ports)
	}
	e.FirstPort, e.LastPort = uint16(first), uint16(last)
	return e, nil
}
