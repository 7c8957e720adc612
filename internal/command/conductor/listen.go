package conductor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"twice/internal/command/conductor/wire"
)

// inbox is one results port. Real tests give every player the same one, and a
// result does not say whose it is, so its source address has to.
type inbox struct {
	listener *net.TCPListener
	links    map[netip.Addr]*tcpLink
}

// linkByTCP gives every player a link, and opens the results ports before
// anything is sent. Call hangUp even after an error.
func (p *performance) linkByTCP() (hangUp func(), err error) {
	var all []*inbox
	hangUp = func() {
		for _, in := range all {
			in.listener.Close()
		}
	}
	byPort := map[int]*inbox{}
	for _, m := range p.members {
		l, err := p.newTCPLink(m)
		if err != nil {
			return hangUp, fmt.Errorf("player %s (%s): %w", m.Name, m.File, err)
		}
		in, port := byPort[m.ResultsPort], m.ResultsPort
		if in != nil && !in.admits(l) {
			in, port = nil, 0 // the player is told the port, so any free one serves
		}
		if in == nil {
			if in, err = p.listen(l.conductor, port); err != nil {
				return hangUp, fmt.Errorf("player %s (%s): cannot open the results port: %w; "+
					"end the program that has it, or change resultsport", m.Name, m.File, err)
			}
			all = append(all, in)
			byPort[port] = in
		}
		in.links[l.address], l.resultsPort, m.link = l, in.listener.Addr().(*net.TCPAddr).Port, l
	}
	for _, in := range all {
		go in.route(p)
	}
	return hangUp, nil
}

func (p *performance) listen(address netip.Addr, port int) (*inbox, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: address.AsSlice(), Port: port})
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		p.Log.Warn(fmt.Sprintf("the conductor address %s is not one of this machine's, which is right only behind NAT; "+
			"listening on all of them", address))
		l, err = net.ListenTCP("tcp", &net.TCPAddr{Port: port})
	}
	return &inbox{l, map[netip.Addr]*tcpLink{}}, err
}

// admits reports whether l's results could be told from the others'. On
// loopback, every connection may come from 127.0.0.1.
func (in *inbox) admits(l *tcpLink) bool {
	for address, other := range in.links {
		if address == l.address || address.IsLoopback() || l.address.IsLoopback() || other.conductor != l.conductor {
			return false
		}
	}
	return true
}

func (in *inbox) route(p *performance) {
	for {
		conn, err := in.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			p.problem(fmt.Errorf("results port: %w", err))
			time.Sleep(100 * time.Millisecond)
			continue
		}
		from := wire.Address(conn.RemoteAddr())
		l := in.links[from]
		if len(in.links) == 1 { // a player with several addresses may use any
			for _, only := range in.links {
				l = only
			}
		}
		if l == nil || !l.offer(conn) {
			p.Log.Warn(fmt.Sprintf("ignored a connection from %s to results port %s; "+
				"if that is a player's other address, give the player a resultsport of its own", from, in.listener.Addr()))
			conn.Close()
		}
	}
}
