package main

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	pb "lookalike.invalid/lookalike/lookalikepb"
)

const (
	defaultTopK  = 5
	maxTopK      = 1000
	maxIDBytes   = 4096
	hashDigits   = 16
	threshold    = 6
	leastQuality = 10
)

type scorer struct {
	pb.UnimplementedScorerServer
	index      *index
	answerOnly bool
}

// reply is a response with room for the usual matches: one allocation, which can be used again.
type reply struct {
	response pb.ScoreResponse
	matches  [defaultTopK]pb.Match
	pointers [defaultTopK]*pb.Match
}

func (r *reply) reset(id string) {
	r.response = pb.ScoreResponse{Id: id, Matches: r.pointers[:0]}
}

func (r *reply) addMatch(id string, distance int) {
	var match *pb.Match
	if count := len(r.response.Matches); count < len(r.matches) {
		match = &r.matches[count]
	} else {
		match = new(pb.Match)
	}
	match.Id, match.Distance = id, uint32(distance)
	r.response.Matches = append(r.response.Matches, match)
}

func (r *reply) setFixed() {
	r.response.Hash = "d8b919812f9ab6e8"
	r.response.Quality = bestQuality
	r.response.Verdict = pb.Verdict_VERDICT_NEW
	for range defaultTopK {
		r.addMatch("1000", 20)
	}
}

func refusal(code codes.Code, reason, format string, values ...any) *pb.Error {
	return &pb.Error{Code: int32(code), Reason: reason, Message: fmt.Sprintf(format, values...)}
}

func invalid(reason, format string, values ...any) *pb.Error {
	return refusal(codes.InvalidArgument, reason, format, values...)
}

func unimplemented() *pb.Error {
	return refusal(codes.Unimplemented, "unimplemented",
		"this server only searches, for thumbnails and hashes")
}

func check(request *pb.ScoreRequest) *pb.Error {
	stores := request.Remember || request.LeaseMs > 0 || len(request.Payload) > 0
	switch {
	case request.TopK > maxTopK:
		return invalid("bad_top_k", "top_k is %d; the most is %d", request.TopK, maxTopK)
	case len(request.Id) > maxIDBytes || strings.IndexByte(request.Id, 0) >= 0:
		return invalid("bad_id", "id must be at most %d bytes, with no NUL", maxIDBytes)
	case request.Collection != "" && request.Collection != "default":
		return refusal(codes.NotFound, "no_collection", `the only collection is "default"`)
	case stores || request.Exact || request.WithDetails:
		return unimplemented()
	}
	return nil
}

func hashAndQuality(request *pb.ScoreRequest) (uint64, uint32, *pb.Error) {
	switch picture := request.Picture.(type) {
	case *pb.ScoreRequest_Thumbnail:
		if len(picture.Thumbnail) != side*side {
			return 0, 0, invalid("bad_thumbnail", "thumbnail is %d bytes; it must be 4096 "+
				"(64 x 64 grey, a byte a pixel). To send a JPEG or PNG file, use the image field",
				len(picture.Thumbnail))
		}
		pixels := (*thumbnail)(picture.Thumbnail)
		return phash(pixels), quality(pixels), nil
	case *pb.ScoreRequest_Hash:
		hash, err := strconv.ParseUint(picture.Hash, 16, hashBits)
		if err != nil || len(picture.Hash) != hashDigits {
			return 0, 0, invalid("bad_hash", "hash must be %d hex digits", hashDigits)
		}
		return hash, bestQuality, nil
	case nil:
		return 0, 0, invalid("no_picture", "there is no picture; set image, thumbnail or hash")
	}
	return 0, 0, unimplemented()
}

func formatHash(hash uint64) string {
	var word [hashDigits / 2]byte
	var digits [hashDigits]byte
	binary.BigEndian.PutUint64(word[:], hash)
	hex.Encode(digits[:], word[:])
	return string(digits[:])
}

func (s *scorer) search(request *pb.ScoreRequest, r *reply) *pb.Error {
	if problem := check(request); problem != nil {
		return problem
	}
	hash, detail, problem := hashAndQuality(request)
	if problem != nil {
		return problem
	}
	radius, limit := hashBits, threshold
	if request.Radius != nil {
		radius = int(min(request.GetMaxDistance(), hashBits))
		limit = radius
	}
	var room [defaultTopK]neighbour
	nearest := s.index.nearest(hash, int(cmp.Or(request.TopK, defaultTopK)), radius, room[:])
	for _, each := range nearest {
		r.addMatch(s.index.id(each.position), each.distance)
	}
	r.response.Hash, r.response.Quality = formatHash(hash), detail
	switch {
	case detail < leastQuality:
		r.response.Verdict = pb.Verdict_VERDICT_FEATURELESS
	case len(nearest) > 0 && nearest[0].distance <= limit:
		r.response.Verdict = pb.Verdict_VERDICT_DUPLICATE
	default:
		r.response.Verdict = pb.Verdict_VERDICT_NEW
	}
	return nil
}

// answer returns a response that lives in r, and has Error set if the request is refused.
func (s *scorer) answer(request *pb.ScoreRequest, r *reply) *pb.ScoreResponse {
	r.reset(request.Id)
	if s.answerOnly {
		r.setFixed()
	} else {
		r.response.Error = s.search(request, r)
	}
	return &r.response
}
