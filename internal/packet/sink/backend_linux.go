package sink

import (
	"twice/internal/base/fault"
	"twice/internal/packet/port"
)

// Backends are those that this system has, the best first.
var Backends = []string{"bpf", "af_packet"}

func (s *Sink) chooseBackend(p *port.Port, c Config) (err error) {
	if c.Backend != "af_packet" {
		if s.backend, err = openBPF(p, c); err == nil {
			s.mode, s.consumes = "bpf", true
			return nil
		}
		if c.Backend == "bpf" {
			return fault.Unsupportedf("BPF on %s: %v; the backend af_packet may work", p.Name, err)
		}
		s.fallback = "no BPF: " + err.Error()
	}
	s.mode = "af_packet"
	s.backend, err = openRing(p, c)
	return err
}
