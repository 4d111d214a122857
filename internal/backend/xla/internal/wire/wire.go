// Package wire reads and writes protocol buffers field by field. gotpu needs a few fields of
// XLA's messages, whose generated code would be larger than the rest of the backend.
package wire

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// A Field is a number or bytes, by its wire type.
type Field struct {
	Number uint64
	Bytes  []byte
}

// A Reader goes on after a fault, so that its caller need look only once.
type Reader struct{ Damaged bool }

// Fields yields those of a message, with their tags.
func (r *Reader) Fields(message []byte) iter.Seq2[protowire.Number, Field] {
	return func(yield func(protowire.Number, Field) bool) {
		for b := message; len(b) > 0; {
			tag, kind, size := protowire.ConsumeField(b)
			if size < 0 {
				r.Damaged = true
				return
			}
			var f Field
			switch _, _, tagSize := protowire.ConsumeTag(b); kind {
			case protowire.VarintType:
				f.Number, _ = protowire.ConsumeVarint(b[tagSize:])
			case protowire.BytesType:
				f.Bytes, _ = protowire.ConsumeBytes(b[tagSize:])
			}
			b = b[size:]
			if !yield(tag, f) {
				return
			}
		}
	}
}

// All yields the fields of a message that have a tag.
func (r *Reader) All(message []byte, tag protowire.Number) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for own, f := range r.Fields(message) {
			if own == tag && !yield(f) {
				return
			}
		}
	}
}

// Get returns the field that has a tag, or a zero one.
func (r *Reader) Get(message []byte, tag protowire.Number) (last Field) {
	for f := range r.All(message, tag) {
		last = f
	}
	return last
}

// Numbers appends a repeated field, packed or not.
func (r *Reader) Numbers(list []uint64, f Field) []uint64 {
	if f.Bytes == nil {
		return append(list, f.Number)
	}
	for b := f.Bytes; len(b) > 0; {
		n, size := protowire.ConsumeVarint(b)
		if size < 0 {
			r.Damaged = true
			break
		}
		list = append(list, n)
		b = b[size:]
	}
	return list
}

// A Message is one that is being written. Each method appends a field.
type Message []byte

// Int appends an integer or an enum.
func (m Message) Int(tag protowire.Number, n int) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, tag, protowire.VarintType), uint64(n))
}

// Bool appends a bool.
func (m Message) Bool(tag protowire.Number, on bool) Message {
	return m.Int(tag, int(protowire.EncodeBool(on)))
}

// Text appends a string.
func (m Message) Text(tag protowire.Number, text string) Message { return m.Nested(tag, Message(text)) }

// Nested appends a message.
func (m Message) Nested(tag protowire.Number, inner Message) Message {
	return protowire.AppendBytes(protowire.AppendTag(m, tag, protowire.BytesType), inner)
}
