package judge

// Shortage is what ran out, where connections failed.
type Shortage string

// The shortages, as they complete "what ran out is".
const (
	NoEntries Shortage = "the table"
	NoPorts   Shortage = "NAT's ports"
	NoLeave   Shortage = "what a rule or a queue allows"
	NoTime    Shortage = "the processor"
	NoAnswers Shortage = "the way back for answers"
)

// OutOfPorts tells NAT's lack from the odd clash of two cores that open one flow together.
func (e *Evidence) OutOfPorts() bool { return 1000*e.State.Clashed > e.Passing().Received }

// Shortage says why frames that open connections were lost, or returns "" if none was.
func (e *Evidence) Shortage() Shortage {
	pass := e.Passing()
	lost := pass.Offered - pass.Received
	switch {
	case e.State.Refused > 0:
		return NoEntries
	case lost <= 0:
		return ""
	case e.OutOfPorts() || 2*e.State.Clashed > lost:
		return NoPorts
	case 2*e.Inside() > lost:
		return NoLeave
	}
	return NoTime
}
