// Package rulefile reads a user's rule file, for nftables, iptables, pf or ipfw, and finds its
// includes, where each rule and policy stands, and which interfaces it names.
// It is no validator. The firewall's own tool judges the file, so what is not
// understood here passes through untouched.
package rulefile

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"twice/internal/base/textfile"
)

// Language is the tool that a file is written for, or "" if it can't be told.
type Language string

// The languages that are read.
const (
	NFTables Language = "nftables"
	IPTables Language = "iptables"
	PF       Language = "pf" // or ipf, whose rules begin alike
	IPFW     Language = "ipfw"
)

// Suits reports whether a value of dut.firewall reads the language.
func (l Language) Suits(firewall string) bool {
	if l.BSD() { // which are told apart by a guess, so the user has the last word
		return among(firewall, "pf", "ipfw", "ipf")
	}
	return firewall == string(l) || l == IPTables && firewall == "iptables-legacy"
}

// BSD reports whether the language is that of a BSD's firewall.
func (l Language) BSD() bool { return l == PF || l == IPFW }

const (
	maxBytes = 64 << 20 // of a file and its includes
	maxText  = 200      // characters of a Place's Text
)

// Place is a statement in one of the user's files.
type Place struct {
	File string // by the name that the user knows
	Line int    // where the statement starts, from 1
	Text string // on one line, without comments or leading counters, and cut short
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// File is a rule file with its includes.
type File struct {
	Path       string // as opened
	Name       string // as the user knows it
	Language   Language
	Family     int       // of an iptables file: 4, 6, or 0 if it can't be told
	Text       []byte    // for the tool's stdin: cleaned, and with the includes spliced in
	Sources    []string  // Path and every included file, each once
	Missing    []Include // their lines stay in Text, for the device's nft to resolve or refuse
	Chains     []*Chain
	Interfaces []Interface // in order of first mention, without lo
	// Script is set where Text is for sh, and calls ipfw itself.
	Script bool

	filters []filter // of pf or ipfw
	spans   []span
}

// A span is a run of lines in Text that come from one file.
type span struct {
	start int // the line in Text
	from  Place
}

// Include is an include that was not found.
type Include struct {
	Place
	Name    string
	Pattern bool // a glob that matched nothing, which nft accepts
	Tried   []string
}

// Chain is a chain as the file leaves it.
type Chain struct {
	Family, Table, Name string // iptables has no Family
	// Rules has a place for each rule that the kernel will hold. They are in
	// the order of their creation, which an insert makes differ from the chain's.
	Rules []Place
	// Policy is what sets the policy, else the hook, else the declaration.
	Policy Place
	Hook   string // of an nftables base chain: its statement "type"
}

// Interface is a network interface that a file names.
type Interface struct {
	Place
	Name      string
	Wildcard  bool // Name is a prefix
	MustExist bool // the file does not load without it
}

// Matches reports whether the file means the link of that name.
func (i Interface) Matches(link string) bool {
	return link == i.Name || i.Wildcard && strings.HasPrefix(link, i.Name)
}

// Read reads a rule file and its includes. name turns a path into what the user
// calls it. Its errors blame the input.
func Read(path string, name func(path string) string) (*File, error) {
	data, err := textfile.Read(path, maxBytes)
	if err != nil {
		return nil, err
	}
	text := string(data)
	f := &File{Path: path, Name: name(path)}
	switch {
	case isIPTables(text):
		f.Language = IPTables
		text = trailingBlanks.ReplaceAllString(text, "") // which iptables refuses, and nobody sees
	case isIPFW(text):
		f.Language, f.Script = IPFW, callsIPFW(text)
	case isNFTables(text):
		f.Language = NFTables
	case isPF(text):
		f.Language = PF
	}
	s := splicer{file: f, name: name, listed: map[string]bool{}, size: len(text)}
	if err := s.splice(path, text); err != nil {
		return nil, err
	}
	found := &findings{file: f, tables: map[table]map[string]*Chain{}, named: map[link]int{}}
	switch f.Language {
	case IPTables:
		readIPTables(found)
	case NFTables:
		readNFTables(found)
	case PF:
		readPF(found)
	case IPFW:
		readIPFW(found)
	}
	f.Chains = slices.DeleteFunc(f.Chains, func(c *Chain) bool {
		return found.tables[table{c.Family, c.Table}][c.Name] != c
	})
	return f, nil
}

// Locate returns the user's file and line for a line of Text, with no Text of
// its own. Lines past the end count on, as a tool's "COMMIT expected" does.
func (f *File) Locate(line int) Place {
	after := sort.Search(len(f.spans), func(i int) bool { return f.spans[i].start > line })
	if after == 0 {
		return Place{File: f.Name, Line: line}
	}
	s := f.spans[after-1]
	return Place{File: s.from.File, Line: s.from.Line + line - s.start}
}

type table struct{ family, name string }

type link struct {
	name     string
	wildcard bool
}

// findings is what the readers of both languages collect.
type findings struct {
	file   *File
	tables map[table]map[string]*Chain // the chains that nothing has deleted
	named  map[link]int                // indexes of Interfaces
}

func (f *findings) place(line int, text string) Place {
	place := f.file.Locate(line)
	place.Text = text
	return place
}

// chain returns a chain, which it adds if it is new.
func (f *findings) chain(t table, name string) *Chain {
	if f.tables[t] == nil {
		f.tables[t] = map[string]*Chain{}
	}
	if f.tables[t][name] == nil {
		f.tables[t][name] = &Chain{Family: t.family, Table: t.name, Name: name}
		f.file.Chains = append(f.file.Chains, f.tables[t][name])
	}
	return f.tables[t][name]
}

func (f *findings) mention(i Interface) {
	if among(i.Name, "lo", "lo0") || !strings.ContainsFunc(i.Name, func(c rune) bool { return c < '0' || c > '9' }) {
		return
	}
	key := link{i.Name, i.Wildcard}
	if n, ok := f.named[key]; ok {
		f.file.Interfaces[n].MustExist = f.file.Interfaces[n].MustExist || i.MustExist
		return
	}
	f.named[key] = len(f.file.Interfaces)
	f.file.Interfaces = append(f.file.Interfaces, i)
}

// fold makes the Text of a Place.
func fold(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	if len(text) <= maxText {
		return text
	}
	return strings.TrimSpace(fmt.Sprintf("%.*s", maxText, text))
}

func unquote(word string) string { return strings.Trim(word, `"`) }

func among(word string, words ...string) bool { return slices.Contains(words, word) }

// IPFamily returns nft's word for an IP version.
func IPFamily(ip int) string { return map[int]string{4: "ip", 6: "ip6"}[ip] }

// FamilyOf returns a chain's family in the kernel. An iptables file that doesn't
// show its own is loaded for the given IP version.
func (f *File) FamilyOf(c *Chain, ip int) string {
	return cmp.Or(c.Family, IPFamily(cmp.Or(f.Family, ip)))
}
