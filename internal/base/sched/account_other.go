//go:build !linux

package sched

import "time"

// Account is empty, as only Linux says how long a thread waited for a CPU.
type Account struct{}

func OpenAccount() Account                        { return Account{} }
func (Account) Time() (ran, waited time.Duration) { return 0, 0 }
func (Account) Close()                            {}
