package lookalike

import (
	"slices"

	"google.golang.org/protobuf/proto"

	pb "lookalike.invalid/lookalike/lookalikepb"
)

const (
	mostBacklogRequests = 2048
	// The request that crosses this is the last to be taken.
	mostBacklogBytes    = 32 << 20
	mostMessageRequests = 256
	mostMessageBytes    = 1 << 20
	// With this many messages unanswered the server has work, and the next may as well fill.
	enoughMessages = 16
	// gRPC itself ends a call for a message that is this far over the server's limit.
	leastFatalBytes = 64 << 20
)

// An entry is a request that lacks an answer.
type entry struct {
	id string
	// A ScoreRequest. One that cannot be sent is empty: the server refuses it, so it keeps its place.
	encoded []byte
	fault   *Error
}

func entryOf(request Request) entry {
	message, fault := request.message()
	if fault != nil {
		return entry{id: message.Id, fault: fault}
	}
	encoded, err := proto.Marshal(message)
	if err != nil {
		return entry{id: message.Id, fault: invalid("bad_protobuf", "cannot encode the request: %v", err)}
	}
	return entry{id: message.Id, encoded: encoded}
}

func sizeOf(entries []entry) (size int) {
	for _, e := range entries {
		size += len(e.encoded)
	}
	return size
}

// A backlog holds a stream's requests until they are answered. Its user does the locking.
type backlog struct {
	// Oldest first. The first sentCount have been sent on the present call.
	entries   []entry
	size      int
	sentCount int
	sentSize  int
	// How many answers each sent message still lacks.
	messages []int

	messageRequests int
	messageBytes    int
	mayResend       bool
}

func (b *backlog) isEmpty() bool { return len(b.entries) == 0 }

func (b *backlog) isFull() bool {
	return len(b.entries) >= mostBacklogRequests || b.size >= mostBacklogBytes
}

func (b *backlog) add(e entry) {
	b.entries = append(b.entries, e)
	b.size += len(e.encoded)
}

func (b *backlog) unsent() []entry { return b.entries[b.sentCount:] }

func (b *backlog) shouldSend() bool {
	count := len(b.unsent())
	isMessageFull := count >= b.messageRequests || b.size-b.sentSize >= b.messageBytes
	return count > 0 && (isMessageFull || len(b.messages) < enoughMessages)
}

// nextMessage takes as many of the unsent as fit, and at least one.
func (b *backlog) nextMessage() []entry {
	unsent := b.unsent()
	count, size := 1, len(unsent[0].encoded)
	for count < min(len(unsent), b.messageRequests) && size+len(unsent[count].encoded) <= b.messageBytes {
		size += len(unsent[count].encoded)
		count++
	}
	b.sentCount += count
	b.sentSize += size
	b.messages = append(b.messages, count)
	return slices.Clone(unsent[:count])
}

func (b *backlog) rewind() { b.sentCount, b.sentSize, b.messages = 0, 0, nil }

// answer pairs a reply with the oldest message, which may get more replies. If mustResend is set,
// the server's limit is below our messages, and smaller ones must be sent on a new call.
func (b *backlog) answer(responses []*pb.ScoreResponse) (results []Result, mustResend bool, fault *Error) {
	if len(b.messages) == 0 || len(responses) > b.messages[0] {
		return nil, false, badResponse("there are more responses than requests")
	}
	if count := b.messages[0]; count > 1 && len(responses) == 1 && responses[0].Error.GetReason() == reasonTooLarge {
		// The message was not read, and this stands for all of it.
		b.messageBytes = sizeOf(b.entries[:count]) / 2
		if b.mayResend {
			return nil, true, nil
		}
		responses = slices.Repeat(responses, count)
	}
	results = convert(responses, resultOf)
	for i, e := range b.entries[:len(results)] {
		if e.fault != nil {
			results[i] = Result{Err: e.fault}
		}
		results[i].ID = e.id
	}
	b.drop(len(results))
	return results, false, nil
}

func (b *backlog) drop(count int) {
	size := sizeOf(b.entries[:count])
	clear(b.entries[:count])
	b.entries = b.entries[count:]
	b.size -= size
	b.sentSize -= size
	b.sentCount -= count
	if b.messages[0] -= count; b.messages[0] == 0 {
		b.messages = b.messages[1:]
	}
}

// blameOversized gives the error that ended a call to the request that must have caused it, if any.
func (b *backlog) blameOversized(failure *Error) bool {
	if failure.Reason != reasonTooLarge || !b.mayResend && b.sentCount > 1 {
		return false
	}
	i := slices.IndexFunc(b.entries[:b.sentCount], func(e entry) bool { return len(e.encoded) >= leastFatalBytes })
	if i < 0 {
		return false
	}
	b.size -= len(b.entries[i].encoded)
	b.entries[i] = entry{id: b.entries[i].id, fault: failure}
	return true
}
