package cache

// The types in this file are the parts that every report on the cache shares.
// Their JSON names are offered to users.

// TierReport describes one level of the cache.
type TierReport struct {
	Name string `json:"name"` // "memory", "shared" or "remote"
	Path string `json:"path"` // empty for memory, and for a tier that is off
	On   bool   `json:"on"`
	// Problem is why the tier could not be used, until it is next written.
	Problem    string `json:"problem"`
	LimitBytes int64  `json:"limit_bytes"`
}

// Report describes the tier whose status s is.
func (s Status) Report(tier Tier) TierReport {
	return TierReport{
		Name:       tier.String(),
		Path:       s.Path,
		On:         tier == Memory || s.Path != "",
		Problem:    s.Problem,
		LimitBytes: s.Limit,
	}
}

// Description says what an entry computes and what it cost to compile.
type Description struct {
	// Summary names its ops, as "mul, add, tanh".
	Summary string `json:"summary"`
	// Signature gives its inputs and outputs, as "(f32[2,2]) → f32[2,8]".
	Signature      string  `json:"signature"`
	MadeAt         string  `json:"made_at"`
	CompileSeconds float64 `json:"compile_seconds"`
	// SavedSeconds is the compile time, once for each hit.
	SavedSeconds float64  `json:"saved_seconds"`
	Parts        KeyParts `json:"parts"`
}

// KeyParts are the three parts of an entry's key. They are empty where an older release made the entry.
type KeyParts struct {
	// Structure and Dims are the beginnings of hashes.
	Structure string `json:"structure"`
	Dims      string `json:"dims"`
	// Options is the backend and the chip, as "emulated v6e".
	Options string `json:"options"`
}

// Describe describes an entry that has answered a number of look-ups.
func (m Meta) Describe(hits int) Description {
	return Description{
		Summary:        m.Summary,
		Signature:      m.Signature,
		MadeAt:         m.MadeAt,
		CompileSeconds: m.CompileTime.Seconds(),
		SavedSeconds:   float64(hits) * m.CompileTime.Seconds(),
		Parts:          KeyParts{Structure: abbreviate(m.Key.Structure), Dims: abbreviate(m.Key.Dims), Options: m.Options},
	}
}

func abbreviate(d Digest) string {
	text := d.String()
	return text[:min(len(text), 16)]
}
