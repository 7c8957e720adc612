//go:build linux || freebsd

package local

import (
	"cmp"

	"twice/internal/lab"
	"twice/internal/plan/path"
)

// nodesOf returns a node for each hop, with its CPUs and as yet no host.
func (l *localLab) nodesOf(p *path.Path) (nodes []*lab.Node) {
	cpus := l.placement(p.Case)
	for _, h := range p.Hops {
		spec := *h.Host
		spec.CPUs = cpus[h.Name]
		nodes = append(nodes, &lab.Node{Spec: &spec})
	}
	return nodes
}

// end is a hop's port on one link.
type end struct{ host, port, mac string }

// ends describes the link from a hop to the next. A tester has one port, and the others two.
func ends(from, to *path.Hop) (near, far end) {
	near = end{from.Name, cmp.Or(from.Out, from.Port), cmp.Or(from.MACOut, from.MAC)}
	far = end{to.Name, cmp.Or(to.In, to.Port), to.MAC}
	return near, far
}
