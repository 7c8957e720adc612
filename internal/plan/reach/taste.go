package reach

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"

	"twice/internal/base/bdd"
	"twice/internal/base/lists"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
	"twice/internal/plan/path"
)

// ClientPort is a probe's source port unless a rule asks for another.
const ClientPort = 40000

const (
	serverPort = 443
	// The ends of the addresses of clients, servers and the firewall. In a small network each still is a host's.
	clientHost, serverHost, ownHost = 10, 21, 1
)

// DefaultMAC is the source of a probe's frame unless a rule asks for another, as of the local lab's frames.
var DefaultMAC = func() [6]byte {
	mac, _ := net.ParseMAC(path.SourceMAC)
	return [6]byte(mac)
}()

// taste is what makes one probe likelier than another to be the user's own traffic.
type taste struct {
	outside  map[int]bool        // the ports towards the Internet
	networks map[int][]bdd.Range // behind each port
	inside   []bdd.Range         // behind some port that is not outside
	public   []bdd.Range         // of which the rules say nothing, at best
}

var publicNetworks = map[int][]string{
	4: {"198.51.100.0/24", "203.0.113.0/24", "11.0.0.0/24", "44.0.0.0/24"},
	6: {"2001:db8:1::/64", "3fff::/64", "2a0f:ffff::/64"},
}

// Guess finds out from the rules which ports are outside, and which networks lie
// behind the others. The models may be of any IP version, with the same ports.
func (s *Space) Guess(models ...*Model) {
	s.taste = taste{outside: guessOutside(s.Ports, models), networks: map[int][]bdd.Range{}}
	var mentioned []bdd.Range
	for _, m := range models {
		for _, c := range m.Rules.Chains {
			for _, r := range c.Rules {
				s.guessNetworks(r)
				for _, c := range r.Conditions {
					for t := range tests(c) {
						if t.Key == listing.Src || t.Key == listing.Dst {
							mentioned = append(mentioned, t.Range)
						}
					}
				}
			}
		}
	}
	var others []bdd.Range
	for _, text := range publicNetworks[s.IP] {
		network := bdd.Block(netip.MustParsePrefix(text))
		if slices.ContainsFunc(mentioned, func(r bdd.Range) bool { return r.Has(network.Low) && r.Low != bdd.N(0) }) {
			others = append(others, network)
		} else {
			s.public = append(s.public, network)
		}
	}
	s.public = append(s.public, others...)
}

var uplink = regexp.MustCompile(`(?i)wan|ppp|^ext|uplink`)

// guessOutside takes the ports by which sources are translated, unless that is all of them.
// Else it goes by their names. The last port but one, which is unnamed, stays inside.
func guessOutside(ports []probe.Port, models []*Model) map[int]bool {
	outside := map[int]bool{}
	for _, m := range models {
		masked, found := m.masked(), map[int]bool{}
		for i := range ports {
			if m.And(masked, m.between(listing.Out, i, i)) != bdd.None {
				found[i] = true
			}
		}
		if len(found) < len(ports) {
			maps.Copy(outside, found)
		}
	}
	delete(outside, len(ports)-2)
	if len(outside) > 0 {
		return outside
	}
	for i, p := range ports {
		if uplink.MatchString(p.Name) {
			outside[i] = true
		}
	}
	outside[len(ports)-1] = len(outside) == 0
	return outside
}

// guessNetworks learns from a rule that lets a network in or out by a port, or keeps all others away.
func (s *Space) guessNetworks(r *listing.Rule) {
	const few = 3 // more is a list of strangers
	for _, side := range [][2]listing.Key{{listing.In, listing.Src}, {listing.Out, listing.Dst}} {
		leaves := side[1] == listing.Src && r.Does(listing.SNAT) // a network is translated unless it stays at its port
		var ports []int
		var networks []bdd.Range
		for _, c := range r.Conditions {
			for t := range tests(c) {
				wide := t.High.Compare(t.Low.Plus(3)) >= 0 && t.Low != bdd.N(0)
				is4 := t.Low.Compare(bdd.Ones(32)) <= 0
				if t.Key == side[1] && wide && is4 == (s.IP == 4) && len(c.Choices) <= few && c.Not == r.Does(listing.Drop) {
					networks = append(networks, t.Range)
				}
				behind := t.Key == side[0] && !c.Not || leaves && t.Key == listing.Out && c.Not
				for i, port := range s.Ports {
					if behind && t.Names(port.Name) {
						ports = append(ports, i)
					}
				}
			}
		}
		for _, port := range ports {
			s.networks[port] = lists.AppendNew(s.networks[port], networks...)
		}
		if leaves {
			s.inside = lists.AppendNew(s.inside, networks...)
		}
	}
}

// hosts returns likely addresses behind a port, the likeliest first.
func (s *Space) hosts(port, host int) (all []bdd.Number) {
	pattern := "192.168.%d.0/24"
	if s.IP == 6 {
		pattern = "fd00:0:0:%x::/64"
	}
	private := fmt.Sprintf(pattern, (port+1)%256)
	networks := slices.Concat(s.networks[port], s.inside, []bdd.Range{bdd.Block(netip.MustParsePrefix(private))}, s.public)
	if s.outside[port] {
		networks = slices.Concat(s.public, s.networks[port])
	}
	for _, n := range networks {
		all = append(all, n.Low.Or(bdd.N(host).And(n.High.Without(n.Low))))
	}
	return all
}

func numbers(values ...int) (all []bdd.Number) {
	for _, v := range values {
		all = append(all, bdd.N(v))
	}
	return all
}

// ports returns all of them but one: first those on the wanted side, and of these the named ones.
func (s *Space) ports(outside bool, but int) []bdd.Number {
	var order []int
	for rank := range 4 {
		for i, p := range s.Ports {
			if i != but && (s.outside[i] == outside) == (rank < 2) && p.Unnamed == (rank%2 == 1) {
				order = append(order, i)
			}
		}
	}
	return numbers(order...)
}

// likes returns the likeliest values of a field, given those before it. Where none
// of them will do, the nearest to the last is taken.
func (s *Space) likes(key listing.Key, v values) []bdd.Number {
	in, out := int(v[listing.In].Small()), int(v[listing.Out].Small())
	switch key {
	case listing.TTL:
		return numbers(probe.TTL)
	case listing.Length:
		return numbers(int(s.Shortest()))
	case listing.Protocol:
		return numbers(probe.TCP, probe.UDP, int(s.ICMP), probe.SCTP, 47)
	case listing.Flags:
		return numbers(probe.SYN, probe.ACK)
	case listing.In:
		return s.ports(false, -1)
	case listing.Out:
		return s.ports(!s.outside[in], in)
	case listing.Dst:
		if v[listing.Own] == bdd.N(1) {
			return append(s.hosts(in, ownHost), s.nearHost(ownHost))
		}
		return append(s.hosts(out, serverHost), s.nearHost(serverHost))
	case listing.Src:
		return append(s.hosts(in, clientHost), s.nearHost(clientHost))
	case listing.Type:
		return numbers(int(s.Echo))
	case listing.DstPort:
		return numbers(serverPort, 80, 53, 5000, 20000)
	case listing.SrcPort:
		return numbers(ClientPort)
	case listing.MAC:
		return []bdd.Number{bdd.FromBytes(DefaultMAC[:])}
	}
	return numbers(0)
}

// nearHost gives a host's number in whichever network a set allows.
func (s *Space) nearHost(host int) bdd.Number {
	start := "10.0.0.0"
	if s.IP == 6 {
		start = "2001::"
	}
	return numberOf(netip.MustParseAddr(start)).Plus(host)
}

// pick returns the likeliest probe of a set, which is not empty.
func (s *Space) pick(set bdd.Set) (v values) {
	for key := range listing.Fields {
		var rest bdd.Set
		for _, want := range s.likes(key, v) {
			v[key], rest = s.Nearest(set, s.fields[key], want)
			if v[key] == want {
				break
			}
		}
		set = rest
	}
	return v
}
